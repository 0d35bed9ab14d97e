"""What follows `[TOOL_CALLS]`, which differs between Mistral's generations."""

import hashlib
import re

from stoker.chat.tool_formats.base import CALL_ID, ToolCallFormat
from stoker.chat.tool_formats.lists import JsonListWithIds
from stoker.core.requests import ToolCall


class _Mistral(ToolCallFormat):
    trigger = "[TOOL_CALLS]"
    id_pattern = "[a-zA-Z0-9]{9}"
    id_format = "{:09}"

    def call_id(self, call: ToolCall, number: int) -> str:
        """The templates refuse any other form."""
        if re.fullmatch(self.id_pattern, call.id):
            return call.id
        return hashlib.sha256(call.id.encode()).hexdigest()[:9]


class MistralList(_Mistral, JsonListWithIds):
    """Nemo."""


class MistralNamed(_Mistral):
    """The name, then the arguments, after a marker each."""

    after_name = "[ARGS]"


class MistralNumbered(MistralNamed):
    """Small 3.2: with an id between the two."""

    after_name = "[CALL_ID]"
    before_arguments = f"{CALL_ID}[ARGS]"
