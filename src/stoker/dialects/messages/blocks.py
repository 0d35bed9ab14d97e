"""Content blocks, read into the core's messages."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from stoker.core.requests import Message, ToolCall
from stoker.dialects.messages.tools import MessagesTool, Toolbox
from stoker.dialects.wire import AS_PARTS, Body, as_text, stand_in_for_media

_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_MEDIA = ("image", "document", "container_upload")


class Source(Body):
    type: str = ""
    media_type: str = ""
    data: str = ""
    content: "Blocks" = []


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
    content: "Blocks" = []
    is_error: bool = False
    title: str = ""
    context: str = ""
    source: Source | str = ""
    tool_name: str = ""
    tool: ToolChange = ToolChange()


Blocks = Annotated[list[ContentBlock], AS_PARTS]
ContentBlock.model_rebuild()


class TurnBody(Body):
    role: Literal["user", "assistant", "system"] = "user"
    content: Blocks = []


class BlockReader:
    """Tells the toolbox of each tool that the conversation loads or withdraws."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self.ignored: list[str] = []

    def system(self, blocks: Sequence[ContentBlock]) -> Iterator[Message]:
        """Claude Code opens with a line that keeps changing, which would defeat the cache."""
        text, found = _BILLING_LINE.subn("", self._text(blocks, "system"))
        if found:
            self.ignored.append("system.x-anthropic-billing-header")
        if text:
            yield Message("system", text)

    def turns(self, turns: Sequence[TurnBody]) -> Iterator[Message]:
        # An assistant's turn at the very end is a beginning to continue, not an answer.
        answers = (at for at, turn in enumerate(turns[:-1]) if turn.role == "assistant")
        answered = max(answers, default=-1)
        for at, turn in enumerate(turns):
            param = f"messages[{at}].content"
            if turn.role == "assistant":
                yield self._assistant(turn.content, param)
            else:
                yield from self._others(turn, param, newest=turn.role == "user" and at > answered)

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
