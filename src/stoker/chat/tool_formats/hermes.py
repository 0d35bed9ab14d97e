"""JSON inside `<tool_call>`: Hermes, Qwen 2.5 and 3, Granite, and any model with no call format."""

from stoker.chat.tool_formats.base import ToolCallFormat


class Hermes(ToolCallFormat):
    trigger = "<tool_call>"
    before_name = '\n{"name": "'
    after_name = '", "arguments": '
    after_arguments = "}\n</tool_call>"
    around_result = ("<tool_response>", "</tool_response>")
    hints = ('<tool_call>{"name"',)
