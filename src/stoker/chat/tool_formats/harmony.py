"""gpt-oss: a turn is several messages, each with a header that names its channel or its tool."""

import re

from stoker.chat.block_writer import BlockWriter
from stoker.chat.grammar.lark import ANY_TEXT, Lark, either, literal
from stoker.chat.reader import Reader, Reading
from stoker.chat.tool_formats.base import ToolCallFormat, ToolPolicy

_BODY = "<|message|>"
_NEXT = "<|end|><|start|>assistant"
_COMMENTARY = "<|channel|>commentary"
_RECIPIENT = re.compile(r" to=functions\.(.*)", re.DOTALL)


class Harmony(ToolCallFormat):
    trigger = " to=functions."
    after_name = _COMMENTARY
    parallel = False
    frames_answers = True

    def grammar(
        self, lark: Lark, policy: ToolPolicy, arguments: dict[str, str], answer: str | None
    ) -> str:
        options = []
        if not policy.required:
            final = f"{lark.marker('<|channel|>')} {literal('final')} {self._body(lark)}"
            options.append(f"{'' if policy.continued else final} {answer or ANY_TEXT}")
        if arguments and (policy.required or not policy.continued):
            calls = either(*(self.call_rule(lark, *each) for each in arguments.items()))
            preamble = (
                f"{self._commentary(lark)} {lark.marker(_BODY)} {lark.until(ANY_TEXT, _NEXT)}"
            )
            if policy.continued:
                options.append(f"{lark.marker(_NEXT)} {calls}")
            else:
                options.append(calls if answer or policy.required else f"({preamble})? {calls}")
        return either(*options)

    def call_rule(self, lark: Lark, name: str, arguments: str) -> str:
        """The template puts the recipient before the channel, and the model after it."""
        recipient, channel = f"{literal(self.trigger)} {literal(name)}", self._commentary(lark)
        header = either(f"{recipient} {channel}", f"{channel} {recipient}")
        return f"{header} {self._body(lark)} {arguments}"

    def read(self, reader: Reader, blocks: BlockWriter, policy: ToolPolicy) -> Reading[None]:
        if policy.continued:
            yield from reader.until(_NEXT, write=blocks.text)
        tools = sorted(policy.tools, key=lambda tool: len(tool.name), reverse=True)
        while True:
            header, _ = yield from reader.collect(_BODY)
            recipient = _RECIPIENT.search(header)
            if tool := next(
                (tool for tool in tools if recipient and _names(recipient[1], tool.name)), None
            ):
                yield from self.read_call(reader, blocks, tool)
            elif "analysis" in header:
                yield from reader.until(_NEXT, write=blocks.reasoning)
                blocks.end_reasoning()
            else:
                yield from reader.until(_NEXT, write=blocks.text)

    def _commentary(self, lark: Lark) -> str:
        return f"{lark.marker('<|channel|>')} {literal('commentary')}"

    def _body(self, lark: Lark) -> str:
        """The end of a header, with or without a content type."""
        return f'(" " ({lark.marker("<|constrain|>")})? "json")? {lark.marker(_BODY)}'


def _names(recipient: str, name: str) -> bool:
    """Control tokens are gone from a header, so the channel can follow the name with no gap."""
    rest = r"((<\|channel\|>)?commentary)?( (<\|constrain\|>)?json)?"
    return re.fullmatch(re.escape(name) + rest, recipient) is not None
