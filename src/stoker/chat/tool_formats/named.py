"""Families that write a tool's name, and then its arguments as JSON."""

from stoker.chat.tool_formats.base import CALL_ID, ToolCallFormat


class Solar(ToolCallFormat):
    trigger = "<|tool_calls|>"
    before_name = f"<|tool_call:begin|>{CALL_ID}<|tool_call:name|>"
    after_name = "<|tool_call:args|>"
    after_arguments = "<|tool_call:end|>"
    separator = ""
    before_answer = "<|content|>"
    after_answer = "<|end|>"
    frames_answers = True
    id_pattern = "[a-zA-Z0-9_-]{1,64}"


class GigaChat(ToolCallFormat):
    """3.1."""

    trigger = "<|function_call|>"
    before_name = '{"name": "'
    after_name = '", "arguments": '
    after_arguments = "}"
    parallel = False


class Functionary31(ToolCallFormat):
    trigger = "<function="
    after_name = ">"
    after_arguments = "</function>"

    def recognises(self, sample: str, name: str) -> bool:
        """Qwen's XML begins in the same way, and has no JSON."""
        return self.trigger + self.head(name) + "{" in sample
