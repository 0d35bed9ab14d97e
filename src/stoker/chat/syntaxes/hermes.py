"""JSON inside `<tool_call>`: Hermes, Qwen 2.5 and 3, Granite, and any model with no syntax."""

from stoker.chat.syntaxes.base import Syntax


class Hermes(Syntax):
    trigger = "<tool_call>"
    before_name = '\n{"name": "'
    after_name = '", "arguments": '
    after_arguments = "}\n</tool_call>"
    hints = ('<tool_call>{"name"',)
