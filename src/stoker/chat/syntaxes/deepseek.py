"""DeepSeek's markers around fenced JSON."""

from stoker.chat.syntaxes.base import Syntax


def _marker(name: str) -> str:
    """Spelled with full-width bars, and low blocks for spaces."""
    return "<\uff5c" + name.replace(" ", "\u2581") + "\uff5c>"


class DeepSeek(Syntax):
    trigger = _marker("tool calls begin")
    before_name = f"{_marker('tool call begin')}function{_marker('tool sep')}"
    after_name = "\n```json\n"
    after_arguments = f"\n```{_marker('tool call end')}"
    separator = "\n"
    closing = _marker("tool calls end")
    empty_content = None
