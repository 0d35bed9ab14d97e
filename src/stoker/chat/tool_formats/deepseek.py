"""DeepSeek's generations: markers around JSON, and from V3.2 on a markup of its own, DSML."""

from stoker.chat.grammar.lark import Lark, literal
from stoker.chat.grammar.values import TYPES
from stoker.chat.tool_formats.base import ToolCallFormat
from stoker.chat.tool_formats.labelled import Labelled
from stoker.core.requests import Json

_DSML = "\uff5cDSML\uff5c"


def _marker(name: str) -> str:
    """Spelled with full-width bars, and low blocks for spaces."""
    return "<\uff5c" + name.replace(" ", "\u2581") + "\uff5c>"


class DeepSeek(ToolCallFormat):
    """V3, R1 and its distils."""

    trigger = _marker("tool calls begin")
    before_name = f"{_marker('tool call begin')}function{_marker('tool sep')}"
    hints = (before_name,)
    after_name = "\n```json\n"
    after_arguments = f"\n```{_marker('tool call end')}"
    separator = "\n"
    closing = _marker("tool calls end")
    empty_content = None


class DeepSeekV31(ToolCallFormat):
    trigger = DeepSeek.trigger
    before_name = _marker("tool call begin")
    after_name = _marker("tool sep")
    after_arguments = _marker("tool call end")
    separator = ""
    closing = DeepSeek.closing


class DeepSeekV32(Labelled):
    trigger = f"<{_DSML}function_calls>"
    opening = "\n"
    before_name = f'<{_DSML}invoke name="'
    after_name = '">\n'
    before_key = f'<{_DSML}parameter name="'
    after_key = '" string="'
    labels = dict.fromkeys(TYPES, "false") | {"string": "true"}
    after_label = '">'
    after_value = f"</{_DSML}parameter>\n"
    after_values = f"</{_DSML}invoke>\n"
    separator = ""
    closing = f"</{_DSML}function_calls>"

    def arguments_rule(self, lark: Lark, schema: Json) -> tuple[str, list[str]]:
        """V4 leaves a blank line where there are none."""
        rule, unenforced = super().arguments_rule(lark, schema)
        return rf'"\n"? {rule}', unenforced

    def until(self, lark: Lark, text: str, marker: str) -> str:
        """The control token is inside the tag, and the bracket before it must not end the text."""
        bracket, token, rest = marker.partition(_DSML)
        return lark.until(lark.terminal(f"{text} {literal(bracket)}"), token + rest)

    def without(self, lark: Lark, text: str, marker: str) -> str:
        return lark.without(text, marker[marker.index(_DSML) :])


class DeepSeekV4(DeepSeekV32):
    trigger = f"<{_DSML}tool_calls>"
    closing = f"</{_DSML}tool_calls>"
