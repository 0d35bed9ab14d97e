"""Content blocks, read into the core's messages."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from operator import not_
from typing import Annotated, Any, Literal

from pydantic import ValidationInfo, field_validator

from stoker.core.requests import Message, Part, ToolCall
from stoker.dialects.attachments import PartBody
from stoker.dialects.content import AS_PARTS, as_text, result_parts
from stoker.dialects.messages.tools import MessagesTool, MessagesToolbox
from stoker.dialects.wire import Body

_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_SUMMARY_HEADING = "A summary of the conversation so far:"
_MEDIA = ("document", "container_upload")


class Source(Body):
    type: str = ""
    media_type: str = ""
    data: str = ""
    content: "ContentBlocks" = []


class ToolChange(Body):
    type: str = "tool_reference"
    name: str = ""
    definition: MessagesTool | None = None


class ContentBlock(PartBody):
    """The fields of every kind of block, as a flaw in an agent's history must not be refused."""

    text: str = ""
    thinking: str = ""
    signature: str = ""
    id: str = ""
    name: str = ""
    input: Any = {}
    tool_use_id: str = ""
    content: "ContentBlocks" = []
    is_error: bool = False
    title: str = ""
    context: str = ""
    source: Source | str = ""
    tool_name: str = ""
    tool: ToolChange = ToolChange()
    tool_changes: "ContentBlocks" = []

    @field_validator("content", mode="before")
    @classmethod
    def _as_result(cls, content: Any, about: ValidationInfo) -> Any:
        return result_parts(content) if about.data.get("type") == "tool_result" else content


ContentBlocks = Annotated[list[ContentBlock], AS_PARTS]
ContentBlock.model_rebuild()


class TurnBody(Body):
    role: Literal["user", "assistant", "system"] = "user"
    content: ContentBlocks = []
    clear_at: str = "never"


class BlockReader:
    """Tells the toolbox of each tool that the conversation loads or withdraws."""

    def __init__(self, toolbox: MessagesToolbox) -> None:
        self._toolbox = toolbox
        self.ignored: list[str] = []

    def system(self, blocks: Sequence[ContentBlock]) -> Iterator[Message]:
        """Claude Code opens with a line that keeps changing, which would defeat the cache."""
        parts = self._parts(blocks, "system")
        if parts and isinstance(parts[0], str) and _BILLING_LINE.match(parts[0]):
            self.ignored.append("system.x-anthropic-billing-header")
            parts = list(dropwhile(not_, [_BILLING_LINE.sub("", parts[0]), *parts[1:]]))
        if (message := Message("system").with_parts(parts)).content or message.parts:
            yield message

    def turns(self, turns: Sequence[TurnBody]) -> list[Message]:
        # An assistant's turn at the very end is a beginning to continue, not an answer.
        answered, asked = _last("assistant", turns[:-1]), _last("user", turns)
        messages: list[Message] = []
        for at, turn in enumerate(turns):
            param = f"messages[{at}].content"
            if compacted := _last_compaction(turn.content):
                messages = [self._summary(compacted[0], param)]
                turn = turn.model_copy(update={"content": compacted[1:]})
            if compacted and not turn.content:
                continue
            if turn.role == "assistant":
                read = [self._assistant(turn.content, param)]
            else:
                read = [*self._others(turn, param, newest=turn.role == "user" and at > answered)]
            if not (turn.role == "system" and turn.clear_at == "next_user_message" and at < asked):
                messages += read
        return messages

    def _summary(self, block: ContentBlock, param: str) -> Message:
        """Stands for all before it. It is the user's, as templates want a user to speak first."""
        for change in block.tool_changes:
            self._change_tools(change)
        return Message("user").with_parts(
            [_SUMMARY_HEADING, "", *self._parts(block.content, param)]
        )

    def _assistant(self, blocks: Sequence[ContentBlock], param: str) -> Message:
        thinking = "".join(block.thinking for block in blocks if block.type == "thinking")
        uses = (block for block in blocks if block.type == "tool_use")
        calls = tuple(ToolCall(use.id, use.name, as_text(use.input)) for use in uses)
        parts = self._parts(blocks, param, besides=("thinking", "tool_use"))
        return Message("assistant", "", thinking, calls).with_parts(parts)

    def _others(self, turn: TurnBody, param: str, *, newest: bool) -> Iterator[Message]:
        """Results come first, since templates want them right after their calls."""
        for at, block in enumerate(turn.content):
            if block.type == "tool_result":
                parts = self._parts(block.content, f"{param}[{at}].content")
                result = Message("tool", tool_call_id=block.tool_use_id)
                yield result.with_parts(_as_error(parts) if block.is_error else parts)
        parts = self._parts(turn.content, param, besides=("tool_result",), newest=newest)
        message = Message(turn.role).with_parts(parts)
        if message.content or message.parts or all(each.type == "text" for each in turn.content):
            yield message

    def _parts(
        self,
        blocks: Sequence[ContentBlock],
        param: str,
        *,
        besides: tuple[str, ...] = (),
        newest: bool = False,
    ) -> list[Part]:
        return [
            part
            for at, block in enumerate(blocks)
            if block.type not in besides
            for part in self._read(block, f"{param}[{at}]", newest=newest)
        ]

    def _read(self, block: ContentBlock, param: str, *, newest: bool) -> Iterator[Part]:
        match block.type, block.source:
            case "text", _:
                yield block.text
            case "document", Source(type="text" | "content") as source:
                yield from filter(None, (block.title, block.context))
                inner = [] if source.data else source.content
                yield from self._parts(inner, f"{param}.source", newest=newest) or [source.data]
            case "search_result", str(source):
                yield from filter(None, (block.title, source))
                yield from self._parts(block.content, f"{param}.content") or [""]
            case "tool_reference", _:
                self._toolbox.show(block.tool_name)
                yield f"The tool {block.tool_name} is now available."
            case "tool_addition" | "tool_removal", _:
                self._change_tools(block)
            case "compaction", _:
                pass  # One that failed, and has no summary.
            case kind, _ if block.is_image or kind in _MEDIA or newest:
                yield block.to_attachment(param, self.ignored, newest=newest)
            case _:
                self.ignored.append(param)

    def _change_tools(self, block: ContentBlock) -> None:
        name = block.tool.name
        if definition := block.tool.definition:
            self._toolbox.define(definition)
            name = definition.name
        (self._toolbox.show if block.type == "tool_addition" else self._toolbox.hide)(name)


def _as_error(parts: list[Part]) -> list[Part]:
    first, *rest = parts or [""]
    return [f"Error: {first}", *rest] if isinstance(first, str) else ["Error:", *parts]


def _last(role: str, turns: Sequence[TurnBody]) -> int:
    return max((at for at, turn in enumerate(turns) if turn.role == role), default=-1)


def _last_compaction(blocks: list[ContentBlock]) -> list[ContentBlock]:
    """That block and those after it, if there is one."""
    places = [at for at, block in enumerate(blocks) if block.type == "compaction" and block.content]
    return blocks[places[-1] :] if places else []
