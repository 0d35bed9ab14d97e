"""What the families' tool-call formats have in common."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from stoker.chat.block_writer import BlockWriter
from stoker.chat.grammar.lark import ANY_TEXT, Lark, either, literal
from stoker.chat.reader import Reader, Reading, Write
from stoker.core.requests import Json, Tool, ToolCall

CALL_ID = "\0"
"""In a call format's text, stands for an id that the model makes up."""
_SPACE = r"/\s{0,2}/"


@dataclass(frozen=True, slots=True)
class ToolPolicy:
    """Which tool calls and answers a request allows after the reasoning."""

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


class ToolCallFormat:
    """Calls are written as below, with JSON arguments unless a subclass says otherwise.

        trigger opening call separator call closing
        call = before_name NAME after_name before_arguments ARGUMENTS after_arguments

    The grammar holds a model to this, so the parser needs only the landmarks.
    """

    trigger: str
    other_triggers: tuple[str, ...] = ()
    """What some of its models write in place of the trigger that their template names."""
    opening = ""
    before_name = ""
    after_name = ""
    before_arguments = ""
    after_arguments = ""
    separator: str | None = None
    """None where each call has a trigger of its own."""
    closing = ""
    parallel = True
    before_answer = ""
    after_answer = ""
    """Around an answer, and no part of it."""
    frames_answers = False
    """Whether even a plain answer has markers around it, and not only one after reasoning."""
    id_pattern = "[0-9]{1,9}"
    id_format = "{}"
    """What a model may write for `CALL_ID`, and how a call's number is written there."""
    around_result: tuple[str, str] | None = None
    """What its models know a result by, for templates that leave results unmarked."""
    empty_content: ClassVar[str | None] = ""
    """What its templates want as the content of a turn that holds only calls."""
    hints: tuple[str, ...] = ()
    """Texts that give the call format away in a template that writes no calls."""

    @property
    def triggers(self) -> tuple[str, ...]:
        return (self.trigger, *self.other_triggers)

    def recognises(self, sample: str, name: str) -> bool:
        """Whether a rendered conversation begins a call to `name` as this call format does."""
        return holds(sample, self.trigger + self.opening + self.head(name))

    def is_hinted(self, source: str) -> bool:
        return any(holds(source, hint) for hint in self.hints)

    def head(self, name: str) -> str:
        return self.before_name + name + self.after_name

    def call_id(self, call: ToolCall, number: int) -> str:
        """The id that the template is given for a past call, which has `number` before it."""
        return call.id

    def write(self, calls: Sequence[tuple[str, Json]]) -> str:
        """For templates that do not write calls themselves."""
        written = [
            self._numbered(self.head(name) + self.before_arguments, at)
            + self.write_arguments(arguments)
            + self.after_arguments
            for at, (name, arguments) in enumerate(calls)
        ]
        separator = f"\n{self.trigger}" if self.separator is None else self.separator
        return self.trigger + self.opening + separator.join(written) + self.closing

    def write_arguments(self, arguments: Json) -> str:
        return json.dumps(arguments, ensure_ascii=False)

    def grammar(
        self, lark: Lark, policy: ToolPolicy, arguments: dict[str, str], answer: str | None
    ) -> str:
        """`arguments` has an expression for each tool, and `answer` one for the format."""
        no_call = ANY_TEXT
        for trigger in self.triggers if policy.forbidden else ():
            no_call = self.without(lark, no_call, trigger)
        frame = ""
        if self.before_answer and not policy.continued and (self.frames_answers or not answer):
            frame = f"({lark.until(literal(''), self.before_answer)})? "
        prose = frame + (answer or no_call)
        if self.after_answer and not answer:
            prose = f"{prose} ({lark.marker(self.after_answer)})?"
        if not arguments:
            return prose
        calls = self.calls_rule(lark, policy, arguments)
        if policy.required:
            return f"{either(*map(lark.marker, self.triggers))} {calls}"
        starts = (
            lark.until(literal(""), each) if answer else frame + self.until(lark, ANY_TEXT, each)
            for each in self.triggers
        )
        return either(prose, f"{either(*starts)} {calls}")

    def until(self, lark: Lark, text: str, marker: str) -> str:
        """This and `without` are for a marker that may end free text."""
        return lark.until(text, marker)

    def without(self, lark: Lark, text: str, marker: str) -> str:
        return lark.without(text, marker)

    def calls_rule(self, lark: Lark, policy: ToolPolicy, arguments: dict[str, str]) -> str:
        """All that follows the first trigger."""
        call = lark.rule(either(*(self.call_rule(lark, *each) for each in arguments.items())))
        if self.separator is None:
            between = f"{_SPACE} {lark.marker(self.trigger)}"
        else:
            between = self._fixed(lark, self.separator)
        more = f"({between} {call})*" if policy.parallel and self.parallel else ""
        return lark.rule(f"{lark.marker(self.opening)} {call} {more} {self.ending_rule(lark)}")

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

    def read_frame(self, reader: Reader, blocks: BlockWriter, policy: ToolPolicy) -> Reading[None]:
        """Reads an answer that has markers around it, if one comes next."""
        opened = policy.continued or (yield from reader.take(self.before_answer)) is not None
        if opened and self.after_answer and not policy.formatted:
            ends = [self.after_answer, *(self.triggers if policy.tools else ())]
            if (end := (yield from reader.until(*ends, write=blocks.text))) in self.triggers:
                reader.put_back_marker(end)

    def read(self, reader: Reader, blocks: BlockWriter, policy: ToolPolicy) -> Reading[None]:
        if policy.tools and not policy.formatted:
            yield from reader.until(*self.triggers, write=blocks.text)
        elif not policy.tools or not (yield from reader.take(*self.triggers)):
            yield from reader.until(write=blocks.text)
        tools = {tool.name + self.after_name: tool for tool in policy.tools}
        longest_first = sorted(tools, key=len, reverse=True)
        before_call = self.opening
        while True:
            yield from reader.until(_landmark(before_call + self.before_name))
            if found := (yield from reader.take(*longest_first)):
                yield from self.read_call(reader, blocks, tools[found])
            before_call = self.trigger if self.separator is None else self.separator

    def read_call(self, reader: Reader, blocks: BlockWriter, tool: Tool) -> Reading[None]:
        """From the end of `after_name` to the end of the arguments."""
        blocks.begin_call(tool.name)
        yield from reader.until(_landmark(self.before_arguments))
        yield from self.read_arguments(reader, blocks.arguments, tool.parameters or {})
        blocks.end_call()

    def read_arguments(self, reader: Reader, write: Write, schema: Json) -> Reading[None]:
        """Writes them as JSON, as soon as each part is certain."""
        yield from read_json_object(reader, write)

    def _fixed(self, lark: Lark, text: str) -> str:
        return f" /{self.id_pattern}/ ".join(map(lark.marker, text.split(CALL_ID)))

    def _numbered(self, text: str, number: int) -> str:
        return text.replace(CALL_ID, self.id_format.format(number))


def holds(text: str, part: str) -> bool:
    """Whitespace aside, and with any id."""
    pattern = r"\w+".join(map(re.escape, "".join(part.split()).split(CALL_ID)))
    return re.search(pattern, "".join(text.split())) is not None


def _landmark(text: str) -> str:
    return text.rpartition(CALL_ID)[2]


def read_json_object(reader: Reader, write: Write) -> Reading[None]:
    depth = 0
    while True:
        found = yield from reader.until("{", "}", '"', write=write)
        if found == '"':
            yield from read_json_string(reader, write)
            continue
        write(found)
        if not (depth := depth + (1 if found == "{" else -1)):
            return


def read_json_string(reader: Reader, write: Write) -> Reading[None]:
    """From just past its opening quote."""
    write('"')
    while (yield from reader.until('"', "\\", write=write)) == "\\":
        write("\\" + (yield from reader.characters(1)))
    write('"')
