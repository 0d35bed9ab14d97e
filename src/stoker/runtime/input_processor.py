"""From a request to engine requests, and the parsers that will read their replies."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from stoker.chat.grammar_spec import chat_grammar_spec, completion_grammar_spec
from stoker.chat.infill import InfillPrompter
from stoker.chat.infill_tokens import find_infill_tokens
from stoker.chat.oversize import refuse_oversize
from stoker.chat.parsing import ChatReply
from stoker.chat.prompt import Prompter
from stoker.chat.reply import EchoingReply, PlainReply, ReplyParser
from stoker.chat.truncation import truncated_prompt
from stoker.core.abandonment import stop_if_abandoned
from stoker.core.backend import Limits
from stoker.core.bounds import check_size
from stoker.core.engine import EngineRequest, GrammarSpec
from stoker.core.errors import ContextLengthError, InvalidRequestError
from stoker.core.images import MediaSpan
from stoker.core.models import ModelCard
from stoker.core.requests import ChatRequest, CompletionRequest, Options
from stoker.core.tokenizer import Tokenizer
from stoker.runtime.sight import Sight

_request_ids = itertools.count()


@dataclass(frozen=True, slots=True)
class ProcessedRequest:
    """All that one API request asks of a worker. Engine request i is choice i."""

    engine_requests: list[EngineRequest]
    parsers: list[ReplyParser]
    ignored: tuple[str, ...]
    messages_left_out: int = 0

    @property
    def media(self) -> tuple[MediaSpan, ...]:
        """Only a chat has any, and its choices share them."""
        return self.engine_requests[0].media


class InputProcessor:
    """Runs off the event loop, since rendering and tokenising a long prompt take a while."""

    def __init__(self, tokenizer: Tokenizer, card: ModelCard, sight: Sight | None = None) -> None:
        self.tokenizer = tokenizer
        self.card = card
        self.sight = sight or Sight()
        self.prompter = Prompter(card, tokenizer, self.sight.processor)
        marks = find_infill_tokens(card, tokenizer)
        self._infill = InfillPrompter(marks, tokenizer, card.end_tokens) if marks else None

    @property
    def fills_in(self) -> bool:
        """Whether the model has fill-in-the-middle tokens, and so takes a suffix."""
        return self._infill is not None

    def process(self, request: ChatRequest | CompletionRequest, limits: Limits) -> ProcessedRequest:
        if isinstance(request, ChatRequest):
            return self._chat(request, limits)
        return self._completion(request, limits)

    def encode_raw(self, text: str, *, framed: bool = True) -> list[int]:
        """Spellings of control tokens count as those tokens, and a BOS is never doubled."""
        check_size(text, "prompt")
        bos = self.card.special_tokens.get("bos_token")
        return self.tokenizer.encode(
            text, controls=True, framed=framed and not (bos and text.startswith(bos))
        )

    def decode(self, tokens: Sequence[int], param: str) -> str:
        self._check_tokens(tokens, param)
        return self.tokenizer.decode(tokens)

    def _check_tokens(self, tokens: Iterable[int], param: str, size: int | None = None) -> None:
        size = min(size or self.tokenizer.size, self.tokenizer.size)
        for token in tokens:
            if not 0 <= token < size:
                raise InvalidRequestError(
                    f"{param} holds the token id {token}, and this model's ids run from 0 to "
                    f"{size - 1}. POST /tokenize gives the ids of a text.",
                    param=param,
                )

    def _chat(self, request: ChatRequest, limits: Limits) -> ProcessedRequest:
        options = request.options
        wanted = self._wanted_tokens(options, None)
        render = partial(
            self.prompter.prompt,
            context=limits.context,
            boundaries=limits.needs_checkpoints,
            vocabulary=limits.vocabulary,
        )
        prompt = (
            truncated_prompt(request, render, limits.context, wanted)
            if request.truncate
            else render(request)
        )
        spec, expected, unenforced = chat_grammar_spec(request, prompt.expectation)
        base = self._base_request(options, limits, spec)
        base = replace(
            base, checkpoints=prompt.boundaries, stop=base.stop + prompt.stop, media=prompt.media
        )
        choices = _choices(
            self._with_prompt(base, prompt.tokens, wanted, limits, "messages"), options.n
        )
        parsers: list[ReplyParser] = [
            PlainReply(each.choice) if expected.is_plain else ChatReply(each.choice, expected)
            for each in choices
        ]
        ignored = (*request.ignored, *prompt.ignored, *unenforced, *_overridden(options, spec))
        return ProcessedRequest(choices, parsers, ignored, prompt.left_out)

    def _completion(self, request: CompletionRequest, limits: Limits) -> ProcessedRequest:
        options = request.options
        spec, unenforced = completion_grammar_spec(options.output_format)
        ignored = [*request.ignored, *unenforced, *_overridden(options, spec)]
        choices: list[EngineRequest] = []
        parsers: list[ReplyParser] = []
        infill = None if request.suffix is None else self._infill
        base = self._base_request(options, limits, spec, infill.ends if infill else frozenset())
        base = replace(
            base,
            score_prompt=request.echo and options.logprobs is not None,
            line_limits=request.line_limits,
        )
        wanted = self._wanted_tokens(options, request.default_max_tokens)
        for prompt in request.prompts:
            stop_if_abandoned()
            if request.suffix is None:
                tokens = self._raw_tokens(prompt, limits.context)
                prompted = self._with_prompt(base, tokens, wanted, limits, "prompt")
            else:
                prompted, left_out = self._with_gap(base, prompt, request, wanted, limits)
                ignored += (f"input_extra[{index}]" for index in range(left_out))
            echo = self._as_text(prompt) if request.echo else None
            for each in _choices(prompted, options.n):
                index = len(choices)
                choices.append(each)
                parsers.append(PlainReply(index) if echo is None else EchoingReply(index, echo))
        return ProcessedRequest(choices, parsers, tuple(ignored))

    def _with_gap(
        self,
        base: EngineRequest,
        prefix: str | tuple[int, ...],
        request: CompletionRequest,
        wanted: int | None,
        limits: Limits,
    ) -> tuple[EngineRequest, int]:
        """Asks for the middle. Also returns how many snippets there was no room for."""
        if not self._infill:
            raise InvalidRequestError(
                "A suffix needs fill-in-the-middle tokens, and this model has none. Use a code "
                "model, such as Qwen2.5-Coder, or ask for a completion with no suffix.",
                param="suffix",
            )
        prompt = self._infill.prompt(
            prefix, request.suffix or "", request.snippets, limits.context, wanted
        )
        base = replace(base, checkpoints=prompt.boundaries if limits.needs_checkpoints else ())
        return self._with_prompt(base, prompt.tokens, wanted, limits, "prompt"), prompt.left_out

    def _as_text(self, prompt: str | tuple[int, ...]) -> str:
        return prompt if isinstance(prompt, str) else self.tokenizer.decode(prompt)

    def _raw_tokens(self, prompt: str | tuple[int, ...], context: int) -> tuple[int, ...]:
        if isinstance(prompt, str):
            refuse_oversize(prompt, self.encode_raw, context, "prompt")
            special = self.card.special_tokens
            # With no text at all, the model begins a document of its own.
            prompt = tuple(
                self.encode_raw(prompt or special.get("bos_token") or special.get("eos_token", ""))
            )
        if not prompt:
            raise InvalidRequestError(
                "The prompt is empty. Send at least one token.", param="prompt"
            )
        return prompt

    def _base_request(
        self,
        options: Options,
        limits: Limits,
        spec: GrammarSpec | None,
        more_ends: frozenset[int] = frozenset(),
    ) -> EngineRequest:
        """All that the request's prompts share, checked and made once."""
        sampling = self.card.sampling.overridden(options.sampling)
        self._check_tokens(sampling.logit_bias, "logit_bias", limits.vocabulary)
        self._check_tokens(options.stop_tokens, "stop_token_ids", limits.vocabulary)
        if spec and not self.card.end_tokens:
            raise InvalidRequestError(
                "Tools and structured output need a token that ends a reply, and this model names "
                "none. Set eos_token_id in its generation_config.json.",
                param="model",
            )
        own_ends = (
            frozenset() if options.ignore_eos and not spec else self.card.end_tokens | more_ends
        )
        return EngineRequest(
            id=0,
            prompt=(),
            max_tokens=0,
            sampling=sampling,
            end_tokens=own_ends.union(options.stop_tokens),
            stop=options.stop or self.card.stop,
            logprobs=options.logprobs,
            cache_salt=options.owner + options.cache_salt,
            grammar_spec=spec,
            # With no API keys, each request is its own owner, as it may be another person's.
            owner=options.owner or f"request {next(_request_ids)}",
            low_priority=options.low_priority,
        )

    def _with_prompt(
        self,
        base: EngineRequest,
        prompt: tuple[int, ...],
        wanted: int | None,
        limits: Limits,
        param: str,
    ) -> EngineRequest:
        room = limits.context - len(prompt)
        if room < (0 if wanted == 0 else 1):
            images = sum(span.length for span in base.media)
            raise ContextLengthError(limits.context, len(prompt), param=param, images=images)
        self._check_tokens(prompt, param, limits.vocabulary)
        most = room if wanted is None or wanted < 0 else min(wanted, room)
        return replace(base, prompt=prompt, max_tokens=most)

    def _wanted_tokens(self, options: Options, default: int | None) -> int | None:
        if options.max_tokens is None:
            return self.card.max_tokens or default
        return options.max_tokens


def _overridden(options: Options, spec: GrammarSpec | None) -> tuple[str, ...]:
    """A grammar overrides `ignore_eos`, as nothing can follow its end."""
    return ("ignore_eos",) if spec and options.ignore_eos else ()


def _choices(base: EngineRequest, count: int) -> list[EngineRequest]:
    return [replace(base, id=next(_request_ids), choice=choice) for choice in range(count)]
