"""Kimi K2's markers around JSON, and K3's markup."""

from types import MappingProxyType

from stoker.chat.grammar.values import TYPES
from stoker.chat.tool_formats.base import CALL_ID, ToolCallFormat
from stoker.chat.tool_formats.labelled import Labelled
from stoker.core.requests import ToolCall


class KimiK2(ToolCallFormat):
    trigger = "<|tool_calls_section_begin|>"
    before_name = "<|tool_call_begin|>functions."
    after_name = ":"
    before_arguments = f"{CALL_ID}<|tool_call_argument_begin|>"
    after_arguments = "<|tool_call_end|>"
    separator = ""
    closing = "<|tool_calls_section_end|>"
    hints = (trigger,)

    def call_id(self, call: ToolCall, number: int) -> str:
        """The id is all that names the tool, in the call and in its result."""
        return f"functions.{call.name}:{number}"


class KimiK3(Labelled):
    """The answer is opened by the prompt, or by the end of the reasoning."""

    trigger = "<|close|>response<|sep|><|open|>tools<|sep|>"
    before_name = '<|open|>call tool="'
    after_name = '" index="'
    before_arguments = f'{CALL_ID}"<|sep|>'
    before_key = '<|open|>argument key="'
    after_key = '" type="'
    labels = MappingProxyType({kind: kind for kind in TYPES})
    after_label = '"<|sep|>'
    after_value = "<|close|>argument<|sep|>"
    after_values = "<|close|>call<|sep|>"
    separator = ""
    closing = "<|close|>tools<|sep|><|close|>message<|sep|>"
    after_answer = "<|close|>response<|sep|><|close|>message<|sep|>"
    frames_answers = True
