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
from stoker.core.errors import InvalidRequestError, ModelError, NonFiniteVectorsError
from stoker.runtime.serving_config import ServingConfig
from stoker.runtime.text_template import TextTemplate, load_text_template
from stoker.tokenizer.framing import load_framing

_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}
_SLACK = 4
"""Tokens may merge with the template's, so a text that is cut leaves these for an exact cut."""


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
    cut: tuple[str, ...] = ()


@dataclass(slots=True)
class _Room:
    """For one text or pair."""

    context: int
    may_cut: bool
    what: str
    param: str
    exceeded: bool = False

    def check(self, count: int) -> None:
        self.exceeded = count > self.context
        if self.exceeded and not self.may_cut:
            raise TextTooLongError(self.context, count, what=self.what, param=self.param)
        if not count:
            raise InvalidRequestError(f"{self.what} has no tokens. Leave it out.", param=self.param)


class TextProcessor:
    def __init__(self, config: ServingConfig) -> None:
        self._config = config
        self._tokenizer, card, self._frame = load_framing(config.source)
        self._card = replace(card, prompts={**card.prompts, **config.prompts})
        self._template = card.messages and load_text_template(config.source, card.messages)

    def process(
        self, request: EmbeddingRequest | RerankRequest, limits: EncoderLimits
    ) -> ProcessedTexts:
        if limits.context <= len(self._frame) + 1:
            raise _no_room(limits.context)
        if isinstance(request, RerankRequest):
            if limits.width != 1:
                raise ModelError(f"The model gives {limits.width} scores. A reranker has one.")
            processed = self._process_pairs(request, limits.context)
        elif request.dimensions and request.dimensions > limits.width:
            raise InvalidRequestError(
                f"dimensions is {request.dimensions}, and this model's vectors have only "
                f"{limits.width}.",
                param="dimensions",
            )
        else:
            processed = self._process_texts(request, limits.context)
        self._require_known(processed.texts, limits.vocabulary)
        return processed

    def finish(
        self, request: EmbeddingRequest | RerankRequest, processed: ProcessedTexts, vectors: Vectors
    ) -> EncoderResult:
        model = self._config.source.id
        if not np.isfinite(vectors).all():
            raise NonFiniteVectorsError(
                f"{model} computed NaN or infinity. Its weights hold such a value."
            )
        if isinstance(request, RerankRequest):
            vectors = np.exp(-np.logaddexp(0, -vectors)) if self._card.sigmoid else vectors
        elif request.dimensions or self._card.normalised:
            vectors = vectors[:, : request.dimensions]
            lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
            vectors /= np.maximum(lengths, 1e-12)[:, np.newaxis]
        tokens = sum(len(text.tokens) for text in processed.texts)
        return EncoderResult(model, vectors, tokens, processed.ignored, processed.cut)

    def _require_known(self, texts: list[Text], vocabulary: int | None) -> None:
        if vocabulary is None or self._tokenizer.size <= vocabulary:
            return
        if (token := max(int(text.tokens.max()) for text in texts)) >= vocabulary:
            spelling = self._tokenizer.decode([token])
            raise InvalidRequestError(
                f"The model has no embedding for its tokenizer's token {spelling!r}. Leave it out."
            )

    def _process_texts(self, request: EmbeddingRequest, context: int) -> ProcessedTexts:
        prompt, ignored = self._prompt(request)
        texts, cut = [], []
        for index, text in enumerate(request.texts):
            room = _Room(context, self._may_cut(request), f"input[{index}]", f"input[{index}]")
            if self._template:
                texts.append(self._templated(self._template, prompt, [text], room))
            else:
                texts.append(self._framed([], self._encode(prompt + text, room.param), room))
            if room.exceeded:
                cut.append(room.param)
        return ProcessedTexts(texts, ignored, tuple(cut))

    def _process_pairs(self, request: RerankRequest, context: int) -> ProcessedTexts:
        prompt, most = self._default_prompt(), request.document_tokens
        query = self._encode(prompt + request.query, "query")
        texts = []
        for index, text in enumerate(request.documents):
            param = f"documents[{index}]"
            room = _Room(context, self._may_cut(request), f"the query with {param}", param)
            if self._template:
                pair = [request.query, self._cut(text, most, param) if most else text]
                texts.append(self._templated(self._template, prompt, pair, room))
            else:
                texts.append(self._framed(query, self._encode(text, param)[:most], room))
        return ProcessedTexts(texts)

    def _framed(self, query: list[int], text: list[int], room: _Room) -> Text:
        room.check(len(query) + len(text) + len(self._frame))
        left = room.context - len(self._frame)
        kept = _kept_of_query(len(query), len(text), left)
        return self._frame.around(query[:kept], text[: left - kept])

    def _templated(
        self, template: TextTemplate, prompt: str, texts: list[str], room: _Room
    ) -> Text:
        """`texts` are one, or a query and a document. A cut spares the template's own tokens."""
        stop_if_abandoned()
        check_size("".join(texts), room.param)
        tokens = template.encode(prompt, *texts)
        room.check(len(tokens))
        if len(tokens) > room.context:
            *queries, length = (len(self._encode(text, room.param)) for text in texts)
            if (left := room.context - (len(tokens) - sum(queries) - length)) < len(texts):
                raise _no_room(room.context)
            kept = _kept_of_query(sum(queries), length, left)
            shorter = [self._cut(query, kept, room.param) for query in texts[:-1]]
            shorter.append(self._cut(texts[-1], left - kept + _SLACK, room.param))
            tokens, ending = template.encode(prompt, *shorter), template.ending(prompt, len(texts))
            del tokens[room.context - len(ending) : len(tokens) - len(ending)]
        return Text(np.array(tokens, np.int32))

    def _cut(self, text: str, count: int, param: str) -> str:
        tokens = self._encode(text, param)
        return text if len(tokens) <= count else self._tokenizer.decode(tokens[:count])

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


def _no_room(context: int) -> ModelError:
    return ModelError(f"A context of {context} tokens leaves no room for a text.")


def _kept_of_query(query: int, document: int, room: int) -> int:
    """The longer of the two is cut first, as it was when the model was trained."""
    half = (room + 1) // 2 if query > document else room // 2
    return min(query, max(half, room - document))
