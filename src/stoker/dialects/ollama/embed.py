"""`POST /api/embed`, and the older `/api/embeddings`."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from pydantic_core import to_json

from stoker.core.bounds import MOST_TEXTS
from stoker.core.encoder import EmbeddingRequest, EncoderResult
from stoker.core.requests import Json
from stoker.dialects.ollama.wire import KeepAlive, answering_name, nanoseconds
from stoker.dialects.texts import checked_texts
from stoker.dialects.wire import Body, encode_json

_ROWS_AT_ONCE = 32


class _EncodingBody(Body):
    model: str | None = None
    truncate: bool = True
    keep_alive: KeepAlive | None = None
    options: Json = {}

    def ignored(self, cut: tuple[str, ...] = ()) -> Iterator[str]:
        """A text that was cut is named too, unless the request asked for that."""
        yield from self.unknown_keys()
        yield from (key for key, value in self.options.items() if value is not None)
        if "truncate" not in self.model_fields_set:
            yield from cut


class EmbedBody(_EncodingBody):
    input: Annotated[list[Any], Field(max_length=MOST_TEXTS)] | str = Field(
        [], description="A text, or a list of texts."
    )
    dimensions: Annotated[int, Field(ge=0)] = 0

    def to_request(self) -> EmbeddingRequest | None:
        """None if it only loads the model."""
        if not self.input:
            return None
        texts = checked_texts(self.input, may_be_empty=True)  # As apps' splitters leave some.
        return EmbeddingRequest(self.model, texts, self.dimensions or None, self.truncate)

    def empty_reply(self, model: str) -> Json:
        return {"model": answering_name(self.model, model), "embeddings": []}

    def reply(self, result: EncoderResult, seconds: float) -> Iterator[bytes]:
        """One JSON object in pieces. Each vector has a length of 1, whatever the model."""
        head = {
            "model": answering_name(self.model, result.model),
            "total_duration": nanoseconds(seconds),
            "load_duration": nanoseconds(result.load_seconds),
            "prompt_eval_count": result.tokens,
        }
        yield encode_json(head).removesuffix(b"}") + b',"embeddings":['
        for start in range(0, len(result.vectors), _ROWS_AT_ONCE):
            rows = result.vectors[start : start + _ROWS_AT_ONCE]
            rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
            yield b"," * bool(start) + to_json(rows.tolist())[1:-1]
        yield b"]}"


class LegacyEmbedBody(_EncodingBody):
    prompt: str = ""

    def to_request(self) -> EmbeddingRequest | None:
        if not self.prompt:
            return None
        return EmbeddingRequest(self.model, [self.prompt], truncate=self.truncate)

    def empty_reply(self, model: str) -> Json:
        return {"embedding": []}

    def reply(self, result: EncoderResult, seconds: float) -> Iterator[bytes]:
        yield to_json({"embedding": result.vectors[0].tolist()})
