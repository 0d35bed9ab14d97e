"""The format of a reply, in the fields of every server that has one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, model_validator
from pydantic import Json as JsonText

from stoker.core.errors import InvalidRequestError
from stoker.core.requests import ChoiceFormat, GrammarFormat, JsonFormat, OutputFormat, RegexFormat
from stoker.dialects.schemas import HOLDERS, Schema, SchemaHolder, held_in
from stoker.dialects.wire import Body

ANY_OBJECT = JsonFormat({"type": "object"})
_BESIDE_TYPE = (*(key for key in HOLDERS if key != "json_schema"), "value")  # The last is TGI's.

# A field of one of these types holds an `OutputFormat` once it is parsed.
_Json = Annotated[Schema | JsonText[Schema], AfterValidator(lambda schema: JsonFormat(schema))]
_Object = Annotated[bool, AfterValidator(lambda wanted: wanted and ANY_OBJECT)]
_Regex = Annotated[str, AfterValidator(RegexFormat)]
_Choice = Annotated[
    list[str], Field(min_length=1), AfterValidator(lambda choices: ChoiceFormat(tuple(choices)))
]
_Grammar = Annotated[str, AfterValidator(GrammarFormat)]
_JsonOrName = Annotated[
    _Json | Annotated[str, AfterValidator(lambda name: ANY_OBJECT if name == "json" else name)],
    Field(union_mode="left_to_right"),
]


class SchemaBody(SchemaHolder):
    name: str | None = None
    strict: bool = False
    held: Schema | None = Field(default=None, validation_alias=held_in("schema"))


def _enveloped(value: Any) -> Any:
    """A schema may stand where its envelope should."""
    if not isinstance(value, dict) or not value.keys().isdisjoint(HOLDERS):
        return value
    labels = {
        key: value[key] for key in ("name", "strict") if isinstance(value.get(key), str | bool)
    }
    schema = {key: value[key] for key in value if key not in labels}
    only_labels = all(key == "description" or each is None for key, each in schema.items())
    return value if only_labels else labels | {"schema": schema}


class FormatBody(SchemaBody):
    """Chat has the schema in `json_schema`, and other APIs beside `type`. Clients mix them up."""

    type: Literal["text", "json_object", "json_schema"] | None = None
    held: Schema | None = Field(default=None, validation_alias=AliasChoices(*_BESIDE_TYPE))
    json_schema: Annotated[SchemaBody, BeforeValidator(_enveloped)] | None = None

    def to_format(self, param: str) -> JsonFormat | None:
        inner = self.json_schema or SchemaBody()
        if inner.held and self.held and inner.held != self.held:
            raise InvalidRequestError(f"{param} has two schemas. Send one.", param=param)
        schema = inner.held or self.held
        has_place = self.held is not None or self.json_schema is not None
        match self.type:
            case "text" if schema:
                raise InvalidRequestError(
                    f'{param} has a schema, and the type "text". Set the type to "json_schema".',
                    param=f"{param}.type",
                )
            case "text":
                return None
            case "json_object" if not schema:
                return ANY_OBJECT
            case None if not self.model_fields_set:
                return None
        if not has_place:
            raise InvalidRequestError(
                f'{param} has no schema. Send {{"type": "json_schema", "schema": {{...}}}}.',
                param=f"{param}.schema",
            )
        return JsonFormat(schema or {}, inner.strict or self.strict)


class FormatHolder(Body):
    """Has a `format`, whose fields clients also put in the holder itself."""

    format: FormatBody = FormatBody()

    @model_validator(mode="before")
    @classmethod
    def _gather_format(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        own = data.get("format") or {}
        if not isinstance(own, dict):
            own = {"type": own}
        keys = ({"type", "name", "strict", *HOLDERS} & data.keys()) - own.keys()
        return data | dict.fromkeys(keys) | {"format": own | {key: data[key] for key in keys}}


class StructuredOutputs(Body):
    """vLLM's extension. Exactly one of its fields is set."""

    json_schema: _Json | None = Field(None, alias="json")
    json_object: _Object = False
    regex: _Regex | None = None
    choice: _Choice | None = None
    grammar: _Grammar | None = None

    def to_format(self) -> OutputFormat:
        formats = list(_formats_in(self).values())
        if len(formats) != 1:
            raise InvalidRequestError(
                "structured_outputs takes one of json, json_object, regex, choice and grammar.",
                param="structured_outputs",
            )
        return formats[0]


class FormatsBody(Body):
    response_format: FormatBody = FormatBody()
    structured_outputs: StructuredOutputs | None = None
    # vLLM, before `structured_outputs`.
    guided_json: _Json | None = None
    guided_json_object: _Object = False
    guided_regex: _Regex | None = None
    guided_choice: _Choice | None = None
    guided_grammar: _Grammar | None = None
    # llama-server.
    json_schema: _Json | None = None
    grammar: _Grammar | None = None
    # SGLang.
    regex: _Regex | None = None
    ebnf: _Grammar | None = None
    # TabbyAPI.
    regex_pattern: _Regex | None = None
    grammar_string: _Grammar | None = None
    # Ollama.
    format: _JsonOrName | None = None
    # Gemini, and a schema that has slipped out of `response_format`.
    response_schema: _Json | None = Field(
        None, validation_alias=AliasChoices("response_schema", "schema")
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: Any) -> Any:
        """Front ends send every field that they have a box for, filled in or not."""
        if not isinstance(data, dict):
            return data
        return data | {name: None for name in FormatsBody.model_fields if not data.get(name)}

    def formats(self) -> dict[str, OutputFormat | None]:
        """By field. A dialect adds its own."""
        vllm = self.structured_outputs
        return {
            "response_format": self.response_format.to_format("response_format"),
            "structured_outputs": vllm.to_format() if vllm else None,
            **_formats_in(self),
        }

    def to_format(self) -> OutputFormat | None:
        chosen, first = None, ""
        for name, each in self.formats().items():
            if each and not chosen:
                chosen, first = each, name
            elif each and chosen and not (chosen := _both(chosen, each)):
                raise InvalidRequestError(
                    f"{first} and {name} ask for different formats. Send one, not both.", param=name
                )
        return chosen

    def unknown_keys(self) -> Iterator[str]:
        yield from super().unknown_keys()
        if isinstance(self.format, str):
            yield "format"


def _formats_in(body: Body) -> dict[str, OutputFormat]:
    return {name: value for name, value in body if isinstance(value, OutputFormat)}


def _both(first: OutputFormat, second: OutputFormat) -> OutputFormat | None:
    """Clients repeat a format for each server that they know, and add JSON mode to a schema."""
    if not (isinstance(first, JsonFormat) and isinstance(second, JsonFormat)):
        return first if first == second else None
    if first.schema == second.schema or second == ANY_OBJECT:
        return replace(first, strict=first.strict or second.strict)
    return second if first == ANY_OBJECT else None
