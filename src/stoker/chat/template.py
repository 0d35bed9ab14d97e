"""A model's chat template, rendered in a sandbox as transformers would render it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Any, NoReturn

import jinja2
from jinja2 import meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from stoker.core.bounds import MOST_CHARACTERS, TextTooLargeError
from stoker.core.errors import InvalidRequestError, ModelError
from stoker.core.requests import Json

PLAIN_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
PLAIN_STOPS = ("\nuser:", "\nsystem:", "\nassistant:")
"""A model with no template knows no end of turn, and would go on to play every role."""
MOST_LOOKUPS = 3_000_000
"""Some seconds' work. A template may search the whole history at each message."""
_CHARACTERS_A_LOOKUP = 1000
_PROBE = "probe_content"

_lookups_left: ContextVar[Iterator[int]] = ContextVar("lookups_left")


class TemplateRefusedError(InvalidRequestError):
    pass


class Template:
    def __init__(self, source: str) -> None:
        self.source = source
        environment = _environment()
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise ModelError(
                f"The chat template is broken at line {error.lineno}: {error.message}"
            ) from None
        self.variables = frozenset(meta.find_undeclared_variables(environment.parse(source)))
        """The names that it reads. An argument with any other name has no effect."""

    def render(self, variables: Json) -> str:
        if self._takes_only_parts:
            variables = variables | {"messages": [*map(_with_parts, variables["messages"])]}
        return self._render(variables)

    @cached_property
    def _takes_only_parts(self) -> bool:
        """SmolVLM's loops over a message's content, and so writes nothing for a string."""
        plain = {"role": "user", "content": _PROBE}
        return not self._shows(plain) and self._shows(_with_parts(plain))

    def _shows(self, message: Json) -> bool:
        with suppress(TemplateRefusedError):
            return _PROBE in self._render({"messages": [message], "bos_token": "", "eos_token": ""})
        return False

    def _render(self, variables: Json) -> str:
        budget = _lookups_left.set(iter(range(MOST_LOOKUPS, 0, -1)))
        pieces, length = [], 0
        try:
            for piece in self._template.generate(variables):
                pieces.append(piece)
                if (length := length + len(piece)) > MOST_CHARACTERS:
                    raise TextTooLargeError("messages")
            return "".join(pieces)
        except InvalidRequestError:
            raise
        except Exception as error:  # A template is a stranger's program: it can fail in any way.
            raise TemplateRefusedError(
                f"The model's chat template refuses this conversation: {error}", param="messages"
            ) from None
        finally:
            _lookups_left.reset(budget)


def _with_parts(message: Json) -> Json:
    if isinstance(content := message["content"], list):
        return message
    return message | {"content": [{"type": "text", "text": content or ""}]}


class _Sandbox(ImmutableSandboxedEnvironment):
    """Counts a render's lookups, since a thread cannot be stopped from outside."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        return _counted(super().getattr(obj, attribute))

    def getitem(self, obj: Any, argument: Any) -> Any:
        return _counted(super().getitem(obj, argument))


def _counted(value: Any) -> Any:
    """A long text counts for more, since a template may copy it to add each message."""
    extra = len(value) // _CHARACTERS_A_LOOKUP if isinstance(value, str) else 0
    left = _lookups_left.get(None)  # Jinja also looks up constants as it compiles.
    if left and not next(islice(left, extra, None), 0):
        raise InvalidRequestError(
            "The model's chat template takes too long on this conversation. Send fewer messages.",
            param="messages",
        )
    return value


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and means nothing here."""

    tags = {"generation"}  # noqa: RUF012  (Jinja's declaration)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _environment() -> jinja2.Environment:
    environment = _Sandbox(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda pattern: (
        datetime.now().astimezone().strftime(pattern)
    )
    return environment


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own escapes HTML and sorts keys, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
