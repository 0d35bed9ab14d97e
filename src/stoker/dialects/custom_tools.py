"""OpenAI's custom tools, which take free text. To the model, each is a function of one string."""

import json
import re
from typing import Literal

from stoker.core.requests import Json, Tool
from stoker.dialects.wire import Body

_OPENING = re.compile(r'\s*\{\s*"input"\s*:\s*"')
_CHARACTERS = re.compile(r'(?:[^"\\]+|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_ESCAPE_LENGTH = len(r"\ud83e")


class InputGrammar(Body):
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""


class InputFormat(InputGrammar):
    """Chat has the grammar in `grammar`, and Responses beside `type`."""

    type: Literal["text", "grammar"] = "text"
    grammar: InputGrammar | None = None

    @property
    def is_enforced(self) -> bool:
        """The model reads a Lark grammar, but nothing holds the model to it."""
        return not self._definition("lark")

    def to_tool(self, name: str, description: str) -> Tool:
        text: Json = {"type": "string"}
        if pattern := self._definition("regex"):
            text["pattern"] = f"^(?:{pattern})$"
        if grammar := self._definition("lark"):
            text["description"] = f"Text that follows this Lark grammar:\n{grammar}"
        parameters = {
            "type": "object",
            "properties": {"input": text},
            "required": ["input"],
            "additionalProperties": False,
        }
        return Tool(name, description, parameters, strict=True)

    def echo(self) -> Json:
        grammar = self.grammar or self
        details = {"syntax": grammar.syntax, "definition": grammar.definition}
        return {"type": self.type} | (details if self.type == "grammar" else {})

    def _definition(self, syntax: str) -> str:
        grammar = self.grammar or self
        return grammar.definition if self.type == "grammar" and grammar.syntax == syntax else ""


class InputDecoder:
    """Takes a call's arguments piece by piece, and gives the text inside them."""

    def __init__(self) -> None:
        self._pending = ""
        self._inside = False

    def feed(self, piece: str) -> str:
        self._pending += piece
        if not self._inside and (opening := _OPENING.match(self._pending)):
            self._inside, self._pending = True, self._pending[opening.end() :]
        if not (self._inside and (settled := _CHARACTERS.match(self._pending))):
            return ""
        text: str = json.loads(f'"{settled[0]}"', strict=False)
        end = settled.end()
        if "\ud800" <= text[-1:] <= "\udbff":  # The other half of the pair is still to come.
            text, end = text[:-1], end - _ESCAPE_LENGTH
        self._pending = self._pending[end:]
        return text


def custom_input(arguments: str) -> str:
    """As much of the text as arguments hold that may be cut off."""
    return InputDecoder().feed(arguments)


def custom_arguments(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)
