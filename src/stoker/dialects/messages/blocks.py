"""Content blocks, read into the core's messages."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import ValidationInfo, field_validator

from stoker.core.requests import Message, ToolCall
from stoker.dialects.content import AS_PARTS, as_text, result_parts, stand_in_for_media
from stoker.dialects.messages.tools import MessagesTool, MessagesToolbox
from stoker.dialects.wire import Body

_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_SUMMARY_HEADING = "A summary of the conversation so far:"
_MEDIA = ("image", "document", "container_upload")


class Source(Body):
    type: str = ""
    media_type: str = ""
    data: str = ""
    content: "ContentBlocks" = []


class ToolChange(Body):
    type: str = "tool_reference"
    name: str = ""
    definition: MessagesTool | None = None


class ContentBlock(Body):
    """The fields of every kind of block, as a flaw in an agent's history must not be refused."""

    type: str = "text"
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
        text, found = _BILLING_LINE.subn("", self._text(blocks, "system"))
        if found:
            self.ignored.append("system.x-anthropic-billing-header")
        if text:
            yield Message("system", text)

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
        return Message("user", f"{_SUMMARY_HEADING}\n\n{self._text(block.content, param)}")

    def _assistant(self, blocks: Sequence[ContentBlock], param: str) -> Message:
        thinking = "".join(block.thinking for block in blocks if block.type == "thinking")
        uses = (block for block in blocks if block.type == "tool_use")
        calls = tuple(ToolCall(use.id, use.name, as_text(use.input)) for use in uses)
        text = self._text(blocks, param, besides=("thinking", "tool_use"))
        return Message("assistant", text, thinking, calls)

    def _others(self, turn: TurnBody, param: str, *, newest: bool) -> Iterator[Message]:
        """Results come first, since templates want them right after their calls."""
        for at, block in enumerate(turn.content):
            if block.type == "tool_result":
                text = self._text(block.content, f"{param}[{at}].content")
                text = f"Error: {text}" if block.is_error else text
                yield Message("tool", text, tool_call_id=block.tool_use_id)
        text = self._text(turn.content, param, besides=("tool_result",), newest=newest)
        if text or all(block.type == "text" for block in turn.content):
            yield Message(turn.role, text)

    def _text(
        self,
        blocks: Sequence[ContentBlock],
        param: str,
        *,
        besides: tuple[str, ...] = (),
        newest: bool = False,
    ) -> str:
        return "\n".join(
            text
            for at, block in enumerate(blocks)
            if block.type not in besides
            for text in self._lines(block, f"{param}[{at}]", newest=newest)
        )

    def _lines(self, block: ContentBlock, param: str, *, newest: bool) -> Iterator[str]:
        match block.type, block.source:
            case "text", _:
                yield block.text
            case "document", Source(type="text" | "content") as source:
                yield from filter(None, (block.title, block.context))
                yield source.data or self._text(source.content, f"{param}.source", newest=newest)
            case "search_result", str(source):
                yield from filter(None, (block.title, source))
                yield self._text(block.content, f"{param}.content")
            case "tool_reference", _:
                self._toolbox.show(block.tool_name)
                yield f"The tool {block.tool_name} is now available."
            case "tool_addition" | "tool_removal", _:
                self._change_tools(block)
            case "compaction", _:
                pass  # One that failed, and has no summary.
            case kind, _:
                self.ignored.append(param)
                if kind in _MEDIA or newest:
                    yield stand_in_for_media(kind, param, newest_user_turn=newest)

    def _change_tools(self, block: ContentBlock) -> None:
        name = block.tool.name
        if definition := block.tool.definition:
            self._toolbox.define(definition)
            name = definition.name
        (self._toolbox.show if block.type == "tool_addition" else self._toolbox.hide)(name)


def _last(role: str, turns: Sequence[TurnBody]) -> int:
    return max((at for at, turn in enumerate(turns) if turn.role == role), default=-1)


def _last_compaction(blocks: list[ContentBlock]) -> list[ContentBlock]:
    """That block and those after it, if there is one."""
    places = [at for at, block in enumerate(blocks) if block.type == "compaction" and block.content]
    return blocks[places[-1] :] if places else []
