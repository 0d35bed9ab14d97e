"""From an embedding or rerank request to framed tokens, and from raw vectors to its answer."""

from dataclasses import dataclass, replace

import numpy as np

from stoker.core.abandonment import stop_if_abandoned
from stoker.core.bounds import check_size
from stoker.core.encoder import (
    EmbeddingRequest,
    EncoderLimits,
    EncoderResult,
    RerankRequest,
    Text,
    Vectors,
)
from stoker.core.errors import InvalidRequestError, ModelError
from stoker.runtime.serving_config import ServingConfig
from stoker.tokenizer.framing import load_framing

_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}


class TextTooLongError(InvalidRequestError):
    code = "context_length_exceeded"

    def __init__(self, limit: int, count: int, *, what: str, param: str) -> None:
        super().__init__(
            f"This model's maximum context length is {limit} tokens. However, {what} has {count} "
            'tokens. Shorten it, or allow cutting: send "truncate": true, or start Stoker with '
            "--truncate-embeddings.",
            param=param,
        )


@dataclass(frozen=True, slots=True)
class ProcessedTexts:
    texts: list[Text]
    ignored: tuple[str, ...] = ()


class TextProcessor:
    def __init__(self, config: ServingConfig) -> None:
        self._config = config
        self._tokenizer, card, self._frame = load_framing(config.source)
        self._card = replace(card, prompts={**card.prompts, **config.prompts})

    def process(
        self, request: EmbeddingRequest | RerankRequest, limits: EncoderLimits
    ) -> ProcessedTexts:
        if limits.context <= len(self._frame) + 1:
            raise ModelError(f"A context of {limits.context} tokens leaves no room for a text.")
        if isinstance(request, RerankRequest):
            return self._process_pairs(request, limits.context)
        if request.dimensions and request.dimensions > limits.width:
            raise InvalidRequestError(
                f"dimensions is {request.dimensions}, and this model's vectors have only "
                f"{limits.width}.",
                param="dimensions",
            )
        return self._process_texts(request, limits.context)

    def finish(
        self, request: EmbeddingRequest | RerankRequest, processed: ProcessedTexts, vectors: Vectors
    ) -> EncoderResult:
        model = self._config.source.id
        if not np.isfinite(vectors).all():
            raise ModelError(f"{model} computed NaN or infinity. Its weights hold such a value.")
        if isinstance(request, RerankRequest):
            vectors = np.exp(-np.logaddexp(0, -vectors)) if self._card.sigmoid else vectors
        elif request.dimensions or self._card.normalised:
            vectors = vectors[:, : request.dimensions]
            lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
            vectors /= np.maximum(lengths, 1e-12)[:, np.newaxis]
        tokens = sum(len(text.tokens) for text in processed.texts)
        return EncoderResult(model, vectors, tokens, processed.ignored)

    def _process_texts(self, request: EmbeddingRequest, context: int) -> ProcessedTexts:
        prompt, ignored = self._prompt(request)
        room = context - len(self._frame)
        texts = []
        for index, text in enumerate(request.texts):
            param = f"input[{index}]"
            tokens = self._encode(prompt + text, param)
            if len(tokens) > room and not self._may_cut(request):
                count = len(tokens) + len(self._frame)
                raise TextTooLongError(context, count, what=param, param=param)
            if not (tokens or self._frame):
                raise InvalidRequestError(f"{param} has no tokens. Leave it out.", param=param)
            texts.append(self._frame.around(tokens[:room]))
        return ProcessedTexts(texts, ignored)

    def _process_pairs(self, request: RerankRequest, context: int) -> ProcessedTexts:
        room = context - len(self._frame)
        query = self._encode(self._default_prompt() + request.query, "query")
        texts = []
        for index, text in enumerate(request.documents):
            param = f"documents[{index}]"
            document = self._encode(text, param)[: request.document_tokens]
            if len(query) + len(document) > room and not self._may_cut(request):
                count = len(query) + len(document) + len(self._frame)
                raise TextTooLongError(context, count, what=f"the query with {param}", param=param)
            kept = _kept_of_query(len(query), len(document), room)
            texts.append(self._frame.around(query[:kept], document[: room - kept]))
        return ProcessedTexts(texts)

    def _prompt(self, request: EmbeddingRequest) -> tuple[str, tuple[str, ...]]:
        prompts = self._card.prompts
        unused = ("input_type",) if request.input_type else ()
        if request.prompt_name:
            if request.prompt_name not in prompts:
                raise InvalidRequestError(
                    f"This model has no prompt called {request.prompt_name[:100]!r}. It has "
                    f"{', '.join(prompts) or 'none'}; `prompts` in stoker.toml adds more.",
                    param="prompt_name",
                )
            return prompts[request.prompt_name], unused
        for name in _PROMPT_NAMES.get(request.input_type or "", ()):
            if name in prompts:
                return prompts[name], ()
        return self._default_prompt(), unused

    def _default_prompt(self) -> str:
        return self._card.prompts.get(self._card.default_prompt or "", "")

    def _may_cut(self, request: EmbeddingRequest | RerankRequest) -> bool:
        return self._config.truncate if request.truncate is None else request.truncate

    def _encode(self, text: str, param: str) -> list[int]:
        stop_if_abandoned()
        check_size(text, param)
        cased = text.lower() if self._card.lower_case else text
        return self._tokenizer.encode(cased, controls=False)


def _kept_of_query(query: int, document: int, room: int) -> int:
    """The longer of the two is cut first, as it was when the model was trained."""
    half = (room + 1) // 2 if query > document else room // 2
    return min(query, max(half, room - document))
