"""Llama 3: a reply that is one JSON object, with `name` and `parameters`, is a call."""

from stoker.chat.block_writer import BlockWriter
from stoker.chat.grammar.lark import ANY_TEXT, Lark, either, literal
from stoker.chat.reader import Reader, Reading
from stoker.chat.tool_formats.base import ToolCallFormat, ToolPolicy

_TAG = "<|python_tag|>"
"""The template never writes it before JSON, and the model often does."""
_OPENINGS = ('{"name": "', '{"type": "function", "name": "')


class Llama(ToolCallFormat):
    trigger = _OPENINGS[0]
    after_name = '", "parameters": '
    after_arguments = "}"
    parallel = False

    def grammar(
        self, lark: Lark, policy: ToolPolicy, arguments: dict[str, str], answer: str | None
    ) -> str:
        if not arguments:
            begins_call = f"{either(*map(literal, _OPENINGS))} {ANY_TEXT}"
            no_call = lark.terminal(f"{ANY_TEXT} & ~({begins_call})")
            return answer or (no_call if policy.forbidden else ANY_TEXT)
        tag = f"({lark.until(literal(''), _TAG)})?"
        if answer and not policy.required:
            # In JSON's own lexemes, since a JSON answer may begin in the same way.
            calls = [
                f"""{_lexemes(f'"{name}"', ", ", '"parameters"', ": ")} {rule}"""
                for name, rule in arguments.items()
            ]
            opening = _lexemes("{", '"name"', ": ")
            return either(answer, f"{tag} {opening} {either(*calls)} {self.tail_rule(lark)}")
        opening = either(*(lark.until(literal(""), each) for each in _OPENINGS))
        call = either(*(self.call_rule(lark, *each) for each in arguments.items()))
        whole = f"{tag} {opening} {call}"
        return whole if policy.required else either(ANY_TEXT, whole)

    def read(self, reader: Reader, blocks: BlockWriter, policy: ToolPolicy) -> Reading[None]:
        heads = {
            tag + opening + tool.name + self.after_name: tool
            for tag in ("", _TAG)
            for opening in _OPENINGS
            for tool in policy.tools
        }
        if head := (yield from reader.take(*heads)):
            yield from self.read_call(reader, blocks, heads[head])
        else:
            yield from reader.until(write=blocks.text)


def _lexemes(*texts: str) -> str:
    return " ".join(map(literal, texts))
