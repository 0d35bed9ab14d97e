"""A model's chat template, rendered in a sandbox as transformers would render it."""

import json
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from stoker.core.errors import InvalidRequestError, ModelError
from stoker.core.requests import Json

PLAIN_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
PLAIN_STOPS = ("\nuser:", "\nsystem:", "\nassistant:")
"""A model with no template knows no end of turn, and would go on to play every role."""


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
        try:
            return self._template.render(variables)
        except Exception as error:  # A template is a stranger's program: it can fail in any way.
            raise TemplateRefusedError(
                f"The model's chat template refuses this conversation: {error}", param="messages"
            ) from None


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and means nothing here."""

    tags = {"generation"}  # noqa: RUF012  (Jinja's declaration)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _environment() -> jinja2.Environment:
    environment = ImmutableSandboxedEnvironment(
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
