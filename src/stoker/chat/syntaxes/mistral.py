"""What follows `[TOOL_CALLS]`, which differs between Mistral's generations."""

from stoker.chat.grammar.lark import Lark
from stoker.chat.syntaxes.base import CALL_ID, Syntax


class MistralList(Syntax):
    """Nemo: a JSON list."""

    trigger = "[TOOL_CALLS]"
    opening = "["
    before_name = '{"name": "'
    after_name = '", "arguments": '
    after_arguments = "}"
    separator = ", "
    closing = "]"
    short_ids = True

    def tail_rule(self, lark: Lark) -> str:
        """The template writes an id, and the model seldom does."""
        return r'/(, "id": "[a-zA-Z0-9]{9}")?\}/'


class MistralNamed(Syntax):
    """The name, then the arguments, after a marker each."""

    trigger = "[TOOL_CALLS]"
    after_name = "[ARGS]"
    short_ids = True


class MistralNumbered(MistralNamed):
    """Small 3.2: with an id between the two."""

    after_name = "[CALL_ID]"
    before_arguments = f"{CALL_ID}[ARGS]"
