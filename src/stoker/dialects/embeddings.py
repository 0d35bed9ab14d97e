"""OpenAI's embeddings."""

import base64
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field
from pydantic_core import to_json

from stoker.core.bounds import MOST_TEXTS
from stoker.core.encoder import EmbeddingRequest, EncoderResult, Vectors
from stoker.dialects.texts import checked_texts
from stoker.dialects.wire import Body, encode_json

_ROWS_AT_ONCE = 32
_INPUT_TYPES: dict[str, Literal["query", "document"]] = {
    "query": "query",
    "search_query": "query",
    "document": "document",
    "search_document": "document",
    "passage": "document",
}


class EmbeddingBody(Body):
    model: str | None = None
    input: Annotated[list[Any], Field(max_length=MOST_TEXTS)] | str = Field(
        description="A text, or a list of texts."
    )
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1)] | None = None
    truncate: bool | None = Field(None, validation_alias=AliasChoices("truncate", "truncation"))
    input_type: str | None = Field(None, description="query or document.")
    prompt_name: str | None = None

    def to_request(self) -> EmbeddingRequest:
        texts = checked_texts(self.input)
        input_type = _INPUT_TYPES.get(self.input_type or "")
        return EmbeddingRequest(
            self.model, texts, self.dimensions, self.truncate, input_type, self.prompt_name
        )

    def ignored(self) -> Iterator[str]:
        yield from self.unknown_keys()
        if self.input_type and self.input_type not in _INPUT_TYPES:
            yield "input_type"

    def reply(self, result: EncoderResult) -> Iterator[bytes]:
        """One JSON object in pieces. As text, vectors take five times their memory."""
        usage = {"prompt_tokens": result.tokens, "total_tokens": result.tokens}
        envelope = encode_json({"object": "list", "model": result.model, "usage": usage})
        piece = envelope.removesuffix(b"}") + b',"data":['
        for index, vector in enumerate(result.vectors):
            piece += b"," * bool(index) + self._item(index, vector)
            if index % _ROWS_AT_ONCE == _ROWS_AT_ONCE - 1:
                yield piece
                piece = b""
        yield piece + b"]}"

    def _item(self, index: int, vector: Vectors) -> bytes:
        if self.encoding_format == "base64":
            value = b'"%b"' % base64.b64encode(vector.astype("<f4").tobytes())
        else:
            value = to_json(vector.tolist())  # Several times faster than the json module.
        return b'{"object":"embedding","index":%d,"embedding":%b}' % (index, value)
