"""Families that write a call as an XML element, with one inside it for each argument."""

from typing import Any

from stoker.chat.grammar.lark import literal
from stoker.chat.reader import Reader, Reading, Write
from stoker.chat.tool_formats.tagged import Tagged, TaggedValues, read_text

_CDATA, _END_CDATA = "<![CDATA[", "]]>"


class QwenXml(Tagged):
    """Qwen3-Coder, Qwen 3.5, Nemotron 3 and Step 3.5."""

    trigger = "<tool_call>"
    before_name = "\n<function="
    after_name = ">\n"
    before_key = "<parameter="
    after_key = ">\n"
    after_value = "\n</parameter>\n"
    after_values = "</function>"
    after_arguments = "\n</tool_call>"
    hints = ("<tool_call><function=",)


class SeedOss(QwenXml):
    trigger = "<seed:tool_call>"
    hints = (trigger,)
    after_key = ">"
    after_value = "</parameter>\n"
    after_arguments = "\n</seed:tool_call>"


class MiniMaxM2(Tagged):
    trigger = "<minimax:tool_call>"
    opening = "\n"
    before_name = '<invoke name="'
    after_name = '">\n'
    before_key = '<parameter name="'
    after_key = '">'
    after_value = "</parameter>\n"
    after_values = "</invoke>\n"
    separator = ""
    closing = "</minimax:tool_call>"


class MiniCpm(Tagged):
    """MiniCPM5, which may wrap a string in CDATA."""

    trigger = '<function name="'
    after_name = '">'
    before_key = '<param name="'
    after_key = '">'
    after_value = "</param>"
    after_values = "</function>"

    def value_rules(self, values: TaggedValues, schema: Any, allowed: set[str]) -> list[str]:
        opening = values.lark.until(literal(""), _CDATA)
        wrapped = values.ending(values.texts(schema), _END_CDATA + self.after_value)
        bare = super().value_rules(values, schema, allowed)
        return bare + [f"{opening} {text}" for text in wrapped]

    def read_value(self, reader: Reader, write: Write, allowed: set[str]) -> Reading[None]:
        if (yield from reader.take(_CDATA)):
            yield from read_text(reader, write, _END_CDATA + self.after_value)
        else:
            yield from super().read_value(reader, write, allowed)
