"""Tagged values that say what type they are."""

from collections.abc import Mapping
from typing import Any

from stoker.chat.grammar.lark import either, literal
from stoker.chat.grammar.values import types
from stoker.chat.reader import Reader, Reading, Write
from stoker.chat.tool_formats.tagged import Tagged, TaggedValues, read_json, read_text


class Labelled(Tagged):
    """VALUE = LABEL after_label (TEXT | JSON)"""

    labels: Mapping[str, str]
    """For each of JSON's types."""
    after_label: str

    def write_value(self, value: Any) -> str:
        [kind] = types({"const": value})
        return self.labels[kind] + self.after_label + super().write_value(value)

    def value_rules(self, values: TaggedValues, schema: Any, allowed: set[str]) -> list[str]:
        marker = values.lark.marker
        texts = values.ending(values.texts(schema), self.after_value)
        as_text = f"{literal(self.labels['string'])} {marker(self.after_label)}"
        options = [f"{as_text} {text}" for text in texts]
        if kinds := {"number" if kind == "integer" else kind for kind in allowed - {"string"}}:
            label = either(*sorted({literal(self.labels[kind]) for kind in kinds}))
            value = f"{values.json(schema)} {marker(self.after_value)}"
            options.append(f"{label} {marker(self.after_label)} {value}")
        return options

    def read_value(self, reader: Reader, write: Write, allowed: set[str]) -> Reading[None]:
        label, _ = yield from reader.collect(self.after_label)
        read = read_text if label == self.labels["string"] else read_json
        yield from read(reader, write, self.after_value)
