"""Families whose turn is several parts, each addressed to the user or to a tool."""

from stoker.chat.block_writer import BlockWriter
from stoker.chat.grammar.lark import ANY_TEXT, Lark, either
from stoker.chat.reader import Reader, Reading
from stoker.chat.tool_formats.base import ToolCallFormat, ToolPolicy
from stoker.chat.tool_formats.tagged import Tagged


class Addressed(ToolCallFormat):
    """The trigger comes between parts. The prompt, or the reasoning, ends with the first."""

    frames_answers = True

    def grammar(
        self, lark: Lark, policy: ToolPolicy, arguments: dict[str, str], answer: str | None
    ) -> str:
        opening = "" if policy.continued else lark.marker(self.before_answer)
        options = [] if policy.required else [f"{opening} {answer or ANY_TEXT}"]
        if arguments:
            calls = self.calls_rule(lark, policy, arguments)
            if not policy.continued:
                options.append(calls)
            elif policy.required:
                options.append(f"{lark.marker(self.trigger)} {calls}")
            if not (answer or policy.required):
                options.append(f"{opening} {lark.until(ANY_TEXT, self.trigger)} {calls}")
        return either(*options)

    def call_rule(self, lark: Lark, name: str, arguments: str) -> str:
        """The address is one lexeme, as are those that it competes with."""
        return f"{lark.marker(self.head(name))} {arguments} {self.tail_rule(lark)}"

    def read_frame(self, reader: Reader, blocks: BlockWriter, policy: ToolPolicy) -> Reading[None]:
        if not (policy.continued or (yield from reader.take(self.before_answer))) and policy.tools:
            reader.put_back_marker(self.trigger)


class Functionary32(Addressed):
    trigger = separator = ">>>"
    after_name = "\n"
    before_answer = "all\n"


class Muse(Addressed, Tagged):
    """Muse Glimmer."""

    trigger = separator = "<|eom|><|start|>assistant"
    before_name = " to="
    after_name = "<|message|><atem:function_calls>\n"
    before_key = '<atem:parameter name="'
    after_key = '">'
    after_value = "</atem:parameter>\n"
    after_values = "</atem:invoke>\n"
    after_arguments = "</atem:function_calls>"
    before_answer = " to=user<|message|>"

    def recognises(self, sample: str, name: str) -> bool:
        return self.head(name) in sample

    def head(self, name: str) -> str:
        return f'{super().head(name)}<atem:invoke name="{name}">\n'
