"""Families that write their calls as a list of JSON objects, after one marker."""

from stoker.chat.grammar.lark import Lark
from stoker.chat.tool_formats.base import CALL_ID, ToolCallFormat
from stoker.core.requests import ToolCall


class JsonList(ToolCallFormat):
    opening = "["
    before_name = '{"name": "'
    after_name = '", "arguments": '
    after_arguments = "}"
    separator = ", "
    closing = "]"


class JsonListWithIds(JsonList):
    id_pattern = "[a-zA-Z0-9_-]{1,64}"

    def tail_rule(self, lark: Lark) -> str:
        """The template writes an id, and the model seldom does."""
        return rf'/(, "id": "{self.id_pattern}")?\}}/'


class Granite3(JsonList):
    trigger = "<|tool_call|>"
    other_triggers = ("<tool_call>",)  # Granite 3.1, whatever its prompt says.
    hints = (trigger,)
    before_answer = "<response>"
    after_answer = "</response>"


class NemotronNano(JsonList):
    """Version 2."""

    trigger = "<TOOLCALL>"
    closing = "]</TOOLCALL>"


class Apriel(JsonListWithIds):
    trigger = "<tool_calls>"
    closing = "]</tool_calls>"
    after_answer = "[END FINAL RESPONSE]"


class MiniMaxM1(JsonList):
    """A line for each call."""

    trigger = "<tool_calls>"
    opening = "\n"
    after_arguments = "}\n"
    separator = ""
    closing = "</tool_calls>"


class Apertus(JsonList):
    trigger = "<|tools_prefix|>"
    before_name = '{"'
    after_name = '": '
    closing = "]<|tools_suffix|>"


class CommandR(JsonList):
    """Command R7B and Command A."""

    trigger = "<|START_ACTION|>"
    opening = "[\n"
    before_name = f'    {{"tool_call_id": "{CALL_ID}", "tool_name": "'
    after_name = '", "parameters": '
    separator = ",\n"
    closing = "\n]<|END_ACTION|>"
    before_answer = "<|START_RESPONSE|>"
    hints = (before_answer,)
    after_answer = "<|END_RESPONSE|>"
    frames_answers = True

    def call_id(self, call: ToolCall, number: int) -> str:
        """The templates drop the result of a call whose id they have met before."""
        return str(number)


class Cohere2(CommandR):
    before_answer = "<|START_TEXT|>"
    hints = (before_answer,)
    after_answer = "<|END_TEXT|>"
