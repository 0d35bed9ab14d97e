"""From a chat request to the tokens that the model reads."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from stoker.chat.capabilities import TemplateCapabilities, detect_capabilities
from stoker.chat.conversation import arrange, message_for_template, tool_for_template
from stoker.chat.expectation import Expectation
from stoker.chat.image_marks import MARK, with_images_in_user_turns
from stoker.chat.image_prompt import ImageForm, ImageLayout, detect_image_form
from stoker.chat.markers import Markers
from stoker.chat.oversize import refuse_oversize
from stoker.chat.repair import REPAIRS
from stoker.chat.spans import SpanEncoder, unshield
from stoker.chat.template import PLAIN_STOPS, PLAIN_TEMPLATE, Template, TemplateRefusedError
from stoker.chat.thinking import Stage
from stoker.chat.tool_formats import ToolPolicy
from stoker.core.errors import InvalidRequestError
from stoker.core.images import ImageProcessor, MediaSpan
from stoker.core.models import ModelCard
from stoker.core.requests import ChatRequest, Json, Message, Tool
from stoker.core.tokenizer import Tokenizer

_CUT_HERE = "\ufdd2"
_MARK = re.compile("\ufdd3[0-9]+\ufdd3")
_UNUSED_NAME = "probe_f3a9c1d7"
_SAMPLE = ChatRequest(None, (Message("user", _UNUSED_NAME),))
_NAMES_FOR_EFFORT = ("reasoning_effort", "reasoning_strength")
_RESERVED_ARGUMENTS = ("messages", "tools", "add_generation_prompt")


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: tuple[int, ...]
    text: str
    expectation: Expectation
    boundaries: tuple[int, ...] = ()
    stop: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    left_out: int = 0
    """How many of the oldest messages, system ones aside, there was no room for."""
    media: tuple[MediaSpan, ...] = ()


@dataclass(frozen=True, slots=True)
class _Form:
    """A template with all its variables but the messages."""

    template: Template
    capabilities: TemplateCapabilities
    variables: Json
    images: ImageForm | None = None

    def render(self, messages: Sequence[Message], *, opens_turn: bool) -> str:
        turns = [message_for_template(message, self.capabilities) for message in messages]
        write = partial(self.write, opens_turn=opens_turn)
        if self.images and (marks := _marks_in(messages)):
            return self.images.render(turns, marks, write)
        return write(turns)

    def write(self, turns: list[Json], *, opens_turn: bool = True) -> str:
        return self.template.render(
            self.variables | {"messages": turns, "add_generation_prompt": opens_turn}
        )


class Prompter:
    def __init__(
        self, card: ModelCard, tokenizer: Tokenizer, images: ImageProcessor | None = None
    ) -> None:
        source = card.templates.get("default") or next(iter(card.templates.values()), None)
        self._card = card
        self._stop = () if source else PLAIN_STOPS
        self._markers = Markers(tokenizer.controls)
        self._tokenizer = tokenizer
        self._images = images
        self._spans = SpanEncoder(tokenizer, self._markers, [images.marker] if images else [])
        self._special_tokens = dict(card.special_tokens)
        if not source and not _adds_bos(tokenizer):
            self._special_tokens["bos_token"] = ""
        self._default = self._for_tools = self._detected(source or PLAIN_TEMPLATE)
        if "tool_use" in card.templates:
            self._for_tools = self._detected(card.templates["tool_use"])

    @property
    def marks_turns(self) -> bool:
        """A base model has no template, or one that only passes the text through."""
        return bool(self._card.templates) and not self.prompt(_SAMPLE).text.endswith(_UNUSED_NAME)

    @property
    def thinks(self) -> bool:
        return self._default.capabilities.thinking is not None

    def prompt(
        self,
        request: ChatRequest,
        context: int | None = None,
        *,
        boundaries: bool = False,
        vocabulary: int | None = None,
    ) -> Prompt:
        """`boundaries` takes more renders, and only state that cannot rewind needs them.

        Each attachment must be an image whose file has been read.
        """
        layout = self._layout(request, vocabulary or self._tokenizer.size)
        request, thought = _without_unanswered_turn(request)
        form, messages, text = self._render(_with_opening(request, self._card))
        if request.ending == "continue":
            text = text.rpartition(_CUT_HERE)[0]
        expectation = self._expectation(request, form, text)
        ignored = _ignored(request, form, expectation)
        if thought and expectation.thinking and expectation.may_reason:
            text += expectation.thinking.beginning(expectation.stage) + self._spans.shield(thought)
            expectation = replace(expectation, stage="in_reasoning", mid_thought=True)
        elif thought:
            ignored += (f"messages[{len(request.messages)}].reasoning_content",)
        words, tiles = MARK.sub("", text), layout.tile_tokens(text) if layout else 0
        refuse_oversize(words, self._spans.encode, context, "messages", tiles)
        tokens, media = self._encode(text, layout)
        if not tokens:
            raise InvalidRequestError(
                "The conversation renders to an empty prompt.", param="messages"
            )
        return Prompt(
            tuple(tokens),
            unshield(words),
            expectation,
            self._boundaries(form, messages, tokens, layout, media) if boundaries else (),
            self._stop,
            ignored,
            media=tuple(media),
        )

    def _layout(self, request: ChatRequest, vocabulary: int) -> ImageLayout | None:
        if not (images := request.attachments):
            return None
        assert self._images is not None
        placeholder = self._spans.encode(self._images.placeholder)
        if len(placeholder) > 1 or placeholder[0] >= vocabulary:
            placeholder = self._spans.encode(self._images.marker)
        return ImageLayout(self._images, images, placeholder[0])

    def _encode(self, text: str, layout: ImageLayout | None) -> tuple[list[int], list[MediaSpan]]:
        return layout.encode(text, self._spans.encode) if layout else (self._spans.encode(text), [])

    def _detected(self, source: str) -> _Form:
        template, variables = Template(source), self._special_tokens
        form = _Form(template, detect_capabilities(template, variables), variables)
        if not self._images:
            return form
        return replace(form, images=detect_image_form(self._images, form.write))

    def _render(self, request: ChatRequest) -> tuple[_Form, list[Message], str]:
        has_called = any(message.tool_calls for message in request.messages)
        if request.tool_choice.mode == "none" and not has_called:
            # Granite 3.1 begins a call whenever it sees tools. Later they stay, for the cache.
            request = replace(request, tools=())
        uses_tools = request.tools or has_called
        bare = self._for_tools if uses_tools else self._default
        if not (request.tools and bare.capabilities.shows_tools):
            return self._render_arranged(request, bare)
        # Templates fail on some sound schemas, as Harmony's does on an enum with a numeric default.
        # And SmolLM3's leaves the tools out after `/system_override`.
        with suppress(TemplateRefusedError):
            form, messages, text = self._render_arranged(request, bare)
            if _shows_tools(form, messages):
                return form, messages, text
        without = replace(bare.capabilities, shows_tools=False)
        return self._render_arranged(request, replace(bare, capabilities=without))

    def _render_arranged(
        self, request: ChatRequest, bare: _Form
    ) -> tuple[_Form, list[Message], str]:
        form = replace(bare, variables=self._variables(request, bare.template, bare.capabilities))
        arranged = arrange(request, form.capabilities, self._spans)
        if request.attachments:
            with suppress(TemplateRefusedError):
                return _render_repaired(form, arranged, request.ending)
            arranged = with_images_in_user_turns(arranged, continued=request.ending == "continue")
        return _render_repaired(form, arranged, request.ending)

    def _variables(
        self, request: ChatRequest, template: Template, capabilities: TemplateCapabilities
    ) -> Json:
        supplied = _arguments(request, template, capabilities)
        if request.tools and capabilities.shows_tools:
            supplied["tools"] = [tool_for_template(tool) for tool in request.tools]
        elif capabilities.takes_null_tools:
            supplied["tools"] = None
        return self._special_tokens | self._spans.shield(supplied)

    def _expectation(self, request: ChatRequest, form: _Form, text: str) -> Expectation:
        thinking = form.capabilities.thinking
        stage: Stage = "in_answer"
        if thinking and request.ending == "new_turn":
            stage = thinking.stage_after(text)
        elif thinking and request.ending == "continue":
            stage = thinking.stage_within(self._spans.shield(request.messages[-1].content))
        mid_thought = request.ending == "continue" and stage == "in_reasoning"
        call_format, policy = form.capabilities.call_format, _policy(request)
        return Expectation(self._markers, call_format, policy, thinking, stage, mid_thought)

    def _boundaries(
        self,
        form: _Form,
        messages: list[Message],
        tokens: list[int],
        layout: ImageLayout | None,
        media: list[MediaSpan],
    ) -> tuple[int, ...]:
        """Where others branch off: after the system prompt and the last image, and before the
        generation suffix."""
        opening = [message for message in messages[:1] if message.role == "system"]
        ends = {span.end for span in media[-1:] if span.end < len(tokens)}
        for branch in ([*opening, Message("user", _CUT_HERE)], messages):
            try:
                other, _ = self._encode(form.render(branch, opens_turn=False), layout)
            except TemplateRefusedError:
                continue
            pairs = enumerate(zip(tokens, other, strict=False))
            shared = next((at for at, (ours, theirs) in pairs if ours != theirs), len(other))
            ends.add(min(shared, len(tokens) - 1))
        return tuple(sorted(ends - {0}))


def _render_repaired(
    form: _Form, arranged: list[Message], ending: str
) -> tuple[_Form, list[Message], str]:
    if ending == "continue":
        arranged = _marked_for_cutting(arranged)
    for repair in REPAIRS[:-1]:
        messages = repair(arranged)
        with suppress(TemplateRefusedError):
            text = form.render(messages, opens_turn=ending == "new_turn")
            if _shows_every_system_message(form, messages):
                return form, messages, text
    messages = REPAIRS[-1](arranged)
    return form, messages, form.render(messages, opens_turn=ending == "new_turn")


def _marks_in(messages: Sequence[Message]) -> list[str]:
    return [mark for message in messages for mark in MARK.findall(message.content)]


def _shows_tools(form: _Form, messages: list[Message]) -> bool:
    """Under another name, since the conversation may mention a tool that is not listed."""
    listed = tool_for_template(Tool(_UNUSED_NAME))
    marked = replace(form, variables=form.variables | {"tools": [listed]})
    return _UNUSED_NAME in marked.render(messages, opens_turn=True)


def _shows_every_system_message(form: _Form, messages: list[Message]) -> bool:
    """Some templates silently drop those that they have no place for."""
    marks = {
        at: f"\ufdd3{at}\ufdd3" for at, message in enumerate(messages) if message.role == "system"
    }
    if not marks:
        return True
    marked = [
        replace(message, content=marks.get(at, "text")) for at, message in enumerate(messages)
    ]
    return set(_MARK.findall(form.render(marked, opens_turn=True))) >= set(marks.values())


def _arguments(
    request: ChatRequest, template: Template, capabilities: TemplateCapabilities
) -> Json:
    reasoning = request.reasoning
    enabled = True if reasoning.enabled is None and reasoning.effort else reasoning.enabled
    given = {} if enabled is None else capabilities.switch.set(enabled)
    if reasoning.effort:
        given |= dict.fromkeys(_NAMES_FOR_EFFORT, reasoning.effort)
    return {
        name: value
        for name, value in (given | request.template_arguments).items()
        if name in template.variables and name not in _RESERVED_ARGUMENTS
    }


def _ignored(request: ChatRequest, form: _Form, expected: Expectation) -> tuple[str, ...]:
    used, reasoning = _arguments(request, form.template, form.capabilities), request.reasoning
    names = [f"chat_template_kwargs.{key}" for key in request.template_arguments if key not in used]
    if reasoning.effort and used.keys().isdisjoint(_NAMES_FOR_EFFORT):
        names.append("reasoning_effort")
    if reasoning.budget is not None and not expected.may_reason:
        names.append("thinking_budget")
    elif reasoning.enabled and not (reasoning.effort or expected.may_reason):
        names.append("reasoning")
    return tuple(names)


def _policy(request: ChatRequest) -> ToolPolicy:
    choice = request.tool_choice
    names = None if choice.names is None else set(choice.names)
    callable_tools = {
        tool.name: replace(tool, parameters=tool_for_template(tool)["function"]["parameters"])
        for tool in request.tools
        if choice.mode != "none" and (names is None or tool.name in names)
    }
    if choice.mode == "required" and not callable_tools:
        raise InvalidRequestError(
            "tool_choice requires a call, but allows no tool.", param="tool_choice"
        )
    return ToolPolicy(
        tuple(callable_tools.values()),
        required=choice.mode == "required",
        forbidden=bool(request.tools) and not callable_tools,
        parallel=choice.parallel,
        formatted=request.options.output_format is not None,
        continued=request.ending == "continue",
    )


def _with_opening(request: ChatRequest, card: ModelCard) -> ChatRequest:
    own = tuple(takewhile(lambda message: message.role == "system", request.messages))
    instructions = own or ((Message("system", card.system),) if card.system else ())
    return replace(request, messages=(*instructions, *card.examples, *request.messages[len(own) :]))


def _without_unanswered_turn(request: ChatRequest) -> tuple[ChatRequest, str]:
    """A turn to continue that has no answer yet is a new turn. Also returns its reasoning."""
    *earlier, last = request.messages
    unanswered = last.role == "assistant" and not (last.content or last.parts or last.tool_calls)
    if request.ending == "continue" and earlier and unanswered:
        return replace(request, messages=tuple(earlier), ending="new_turn"), last.reasoning
    return request, ""


def _marked_for_cutting(messages: list[Message]) -> list[Message]:
    *earlier, last = messages
    if last.role != "assistant" or last.tool_calls:
        raise InvalidRequestError(
            "Only the text of an assistant's message can be continued.", param="messages"
        )
    return [*earlier, replace(last, content=last.content + _CUT_HERE)]


def _adds_bos(tokenizer: Tokenizer) -> bool:
    return bool(tokenizer.encode("", controls=True, framed=True))
