"""JSON inside `<tool_call>`: Hermes, Qwen 2.5 and 3, Granite, and any model with no call format."""

from stoker.chat.block_writer import BlockWriter
from stoker.chat.grammar.lark import Lark, either
from stoker.chat.reader import Reader, Reading
from stoker.chat.tool_formats.base import ToolCallFormat, ToolPolicy
from stoker.core.requests import Tool


class Hermes(ToolCallFormat):
    """Small models sometimes leave the tags out, so an answer that begins as a call is one."""

    trigger = "<tool_call>"
    before_name = '\n{"name": "'
    after_name = '", "arguments": '
    after_arguments = "}\n</tool_call>"
    around_result = ("<tool_response>", "</tool_response>")
    hints = ('<tool_call>{"name"',)

    def grammar(
        self, lark: Lark, policy: ToolPolicy, arguments: dict[str, str], answer: str | None
    ) -> str:
        newlines = r"/\n*/"
        bare = (
            f'{lark.until(newlines, head)} {arguments[tool.name]} "}}"'
            for head, tool in self._bare_heads(policy).items()
        )
        return either(super().grammar(lark, policy, arguments, answer), *bare)

    def read(self, reader: Reader, blocks: BlockWriter, policy: ToolPolicy) -> Reading[None]:
        if heads := self._bare_heads(policy):
            newlines = yield from reader.skip("\n")
            if head := (yield from reader.take(*heads)):
                yield from self.read_call(reader, blocks, heads[head])
                return
            reader.put_back(newlines)
        yield from super().read(reader, blocks, policy)

    def _bare_heads(self, policy: ToolPolicy) -> dict[str, Tool]:
        """Each runs up to the arguments, so that other JSON with a `name` stays an answer."""
        if policy.required or policy.formatted or policy.continued:
            return {}
        return {self.head(tool.name).lstrip(): tool for tool in policy.tools}
