"""What the families' ways of writing a call have in common."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from stoker.chat.blocks import Blocks
from stoker.chat.grammar.lark import ANY_TEXT, Lark, either, literal
from stoker.chat.reader import Reader, Reading, Write
from stoker.core.requests import Json, Tool

CALL_ID = "\0"
"""In a syntax's text, stands for an id that the model makes up."""
_SPACE = r"/\s{0,2}/"


@dataclass(frozen=True, slots=True)
class Offer:
    """What may follow the reasoning."""

    tools: tuple[Tool, ...] = ()
    """Those that may be called. Each has `parameters`."""
    required: bool = False
    forbidden: bool = False
    """Whether the client has tools and wants no call."""
    parallel: bool = True
    formatted: bool = False
    """Whether an answer has a format. If so, it is an answer or calls, and never both."""
    continued: bool = False
    """Whether the prompt ends inside the answer."""


class Syntax:
    """Calls are written as below, with JSON arguments unless a subclass says otherwise.

        trigger opening call separator call closing
        call = before_name NAME after_name before_arguments ARGUMENTS after_arguments

    The grammar holds a model to this, so the parser needs only the landmarks.
    """

    trigger: str
    opening = ""
    before_name = ""
    after_name = ""
    before_arguments = ""
    after_arguments = ""
    separator: str | None = None
    """None where each call has a trigger of its own."""
    closing = ""
    parallel = True
    frames_answers = False
    """Whether even a plain answer has markers around it."""
    short_ids = False
    """Whether its templates demand call ids of nine letters and digits."""
    empty_content: ClassVar[str | None] = ""
    """What its templates want as the content of a turn that holds only calls."""

    def recognises(self, sample: str, name: str) -> bool:
        """Whether a rendered conversation holds a call to `name` in this syntax."""
        head = self.trigger + self.opening + self.before_name + name + self.after_name
        return "".join(head.split()) in "".join(sample.split())

    def write(self, calls: Sequence[tuple[str, Json]]) -> str:
        """For templates that do not write calls themselves."""
        written = [
            f"{self.before_name}{name}{self.after_name}{self.before_arguments}"
            f"{self.write_arguments(arguments)}{self.after_arguments}"
            for name, arguments in calls
        ]
        separator = f"\n{self.trigger}" if self.separator is None else self.separator
        return self.trigger + self.opening + separator.join(written) + self.closing

    def write_arguments(self, arguments: Json) -> str:
        return json.dumps(arguments, ensure_ascii=False)

    def grammar(
        self, lark: Lark, offer: Offer, arguments: dict[str, str], answer: str | None
    ) -> str:
        """`arguments` has an expression for each tool, and `answer` one for the format."""
        if not arguments:
            return answer or (lark.without(ANY_TEXT, self.trigger) if offer.forbidden else ANY_TEXT)
        calls = self._calls(lark, arguments, parallel=offer.parallel and self.parallel)
        if offer.required:
            return f"{lark.marker(self.trigger)} {calls}"
        if answer:
            return either(answer, f"{lark.until(literal(''), self.trigger)} {calls}")
        return either(ANY_TEXT, f"{lark.until(ANY_TEXT, self.trigger)} {calls}")

    def arguments_rule(self, lark: Lark, schema: Json) -> tuple[str, list[str]]:
        """The expression, and the keywords that this notation cannot enforce."""
        return lark.json(schema), []

    def ending_rule(self, lark: Lark) -> str:
        """Whitespace is allowed, or a model that ends with a newline would have to call again."""
        return lark.marker(self.closing) or (_SPACE if self.separator is None else "")

    def call_rule(self, lark: Lark, name: str, arguments: str) -> str:
        before = self._fixed(lark, self.before_name)
        between = self._fixed(lark, self.after_name + self.before_arguments)
        return f"{before} {literal(name)} {between} {arguments} {self.tail_rule(lark)}"

    def tail_rule(self, lark: Lark) -> str:
        return self._fixed(lark, self.after_arguments)

    def read(self, reader: Reader, blocks: Blocks, offer: Offer) -> Reading[None]:
        if offer.tools and not offer.formatted:
            yield from reader.until(self.trigger, write=blocks.text)
        elif not offer.tools or not (yield from reader.take(self.trigger)):
            yield from reader.until(write=blocks.text)
        heads = {self.before_name + tool.name + self.after_name: tool for tool in offer.tools}
        while True:
            tool = heads[(yield from reader.until(*heads))]
            yield from self.read_call(reader, blocks, tool)

    def read_call(self, reader: Reader, blocks: Blocks, tool: Tool) -> Reading[None]:
        """From the end of `after_name` to the end of the arguments."""
        blocks.begin_call(tool.name)
        if landmark := self.before_arguments.rpartition(CALL_ID)[2]:
            yield from reader.until(landmark)
        yield from self.read_arguments(reader, blocks.arguments, tool.parameters or {})
        blocks.end_call()

    def read_arguments(self, reader: Reader, write: Write, schema: Json) -> Reading[None]:
        """Writes them as JSON, as soon as each part is certain."""
        yield from read_json_object(reader, write)

    def _calls(self, lark: Lark, arguments: dict[str, str], *, parallel: bool) -> str:
        call = lark.rule(either(*(self.call_rule(lark, *each) for each in arguments.items())))
        if self.separator is None:
            between = f"{_SPACE} {lark.marker(self.trigger)}"
        else:
            between = self._fixed(lark, self.separator)
        more = f"({between} {call})*" if parallel else ""
        return lark.rule(f"{lark.marker(self.opening)} {call} {more} {self.ending_rule(lark)}")

    def _fixed(self, lark: Lark, text: str) -> str:
        return " /[a-zA-Z0-9]{9}/ ".join(map(lark.marker, text.split(CALL_ID)))


def read_json_object(reader: Reader, write: Write) -> Reading[None]:
    depth = 0
    while True:
        found = yield from reader.until("{", "}", '"', write=write)
        write(found)
        if found == '"':
            while (yield from reader.until('"', "\\", write=write)) == "\\":
                write("\\" + (yield from reader.characters(1)))
            write('"')
        elif not (depth := depth + (1 if found == "{" else -1)):
            return
