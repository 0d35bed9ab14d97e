"""Function, custom and namespaced tools. To the model, each is a function with one flat name."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from pydantic_core import from_json

from stoker.core.errors import InvalidRequestError
from stoker.core.requests import Json, Tool, ToolChoice
from stoker.dialects.wire import Body, checked_choice, hosted_tool_error

_CALLABLE = ("function", "custom")
_SUPPORTED = (*_CALLABLE, "namespace")

Mode = Literal["auto", "none", "required"]


class InputFormat(Body):
    type: Literal["text", "grammar"] = "text"
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""


class ResponsesTool(Body):
    type: str = "function"
    name: Annotated[str, Field(max_length=256)] = ""
    description: str = ""
    parameters: Json | None = None
    strict: bool = False
    format: InputFormat = InputFormat()
    tools: list["ResponsesTool"] = []

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if self.type in _SUPPORTED and not self.name:
            raise ValueError("a tool needs a name, which in this API stands beside its type")
        return self

    def unknown_keys(self) -> Iterator[str]:
        if self.type not in _SUPPORTED:
            yield self.type
            return
        yield from super().unknown_keys()
        if self.type == "custom" and self._grammar("lark"):
            yield "format"  # The model reads it, but nothing holds the model to it.

    def to_tool(self, namespace: str) -> Tool:
        name = flat_name(namespace, self.name)
        if self.type == "function":
            return Tool(name, self.description, self.parameters, self.strict)
        text: Json = {"type": "string"}
        if pattern := self._grammar("regex"):
            text["pattern"] = f"^(?:{pattern})$"
        if grammar := self._grammar("lark"):
            text["description"] = f"Text that follows this Lark grammar:\n{grammar}"
        parameters = {
            "type": "object",
            "properties": {"input": text},
            "required": ["input"],
            "additionalProperties": False,
        }
        return Tool(name, self.description, parameters, strict=True)

    def echo(self) -> Json:
        head = {"type": self.type, "name": self.name, "description": self.description}
        if self.type == "namespace":
            return head | {"tools": echo_tools(self.tools)}
        if self.type == "function":
            return head | {"parameters": self.parameters, "strict": self.strict}
        fields = {"type", "syntax", "definition"} if self.format.type == "grammar" else {"type"}
        return head | {"format": self.format.model_dump(include=fields)}

    def _grammar(self, syntax: str) -> str:
        wanted = self.format.type == "grammar" and self.format.syntax == syntax
        return self.format.definition if wanted else ""


class ChosenTool(Body):
    type: str = "function"
    name: str = ""
    namespace: str = ""

    def echo(self) -> Json:
        return {"type": self.type} | self.model_dump(exclude_defaults=True)


class ToolChoiceBody(ChosenTool):
    """One tool, or with the type `allowed_tools` several."""

    mode: Literal["auto", "required"] = "auto"
    tools: list[ChosenTool] = []

    def echo(self) -> Json:
        if self.type != "allowed_tools":
            return super().echo()
        return {"type": self.type, "mode": self.mode, "tools": [each.echo() for each in self.tools]}


@dataclass(frozen=True, slots=True)
class Target:
    """A tool as the client knows it."""

    name: str
    namespace: str = ""
    custom: bool = False


class Toolbox:
    def __init__(self, bodies: Iterable[ResponsesTool]) -> None:
        self._tools: dict[str, Tool] = {}
        self._targets: dict[str, Target] = {}
        for body in bodies:
            if body.type == "namespace":
                self._add(body.tools, body.name, body.description)
            else:
                self._add([body])

    @property
    def tools(self) -> tuple[Tool, ...]:
        return tuple(self._tools.values())

    def target(self, name: str) -> Target:
        return self._targets.get(name, Target(name))

    def choice(self, wanted: Mode | ToolChoiceBody, *, parallel: bool) -> ToolChoice:
        if isinstance(wanted, str):
            choice = ToolChoice(wanted, None, parallel)
        elif wanted.type == "allowed_tools":
            names = tuple(name for tool in wanted.tools for name in self._names(tool))
            if not names and wanted.mode == "required":
                raise hosted_tool_error(wanted.tools[0].type if wanted.tools else wanted.type)
            choice = ToolChoice(wanted.mode, names, parallel) if names else ToolChoice("none")
        elif names := self._names(wanted):
            choice = ToolChoice("required", names, parallel=False)
        else:
            raise hosted_tool_error(wanted.type)
        return checked_choice(choice, self._tools)

    def _add(self, bodies: Iterable[ResponsesTool], namespace: str = "", preface: str = "") -> None:
        for body in bodies:
            if body.type not in _CALLABLE:
                continue
            tool = body.to_tool(namespace)
            if preface:  # A namespace is described once, with its first tool.
                description = f"About the {namespace} tools: {preface}\n\n{tool.description}"
                tool, preface = replace(tool, description=description), ""
            target = Target(body.name, namespace, body.type == "custom")
            if self._targets.setdefault(tool.name, target) != target:
                raise InvalidRequestError(
                    f"Two tools would both be called {tool.name!r}. Rename one.", param="tools"
                )
            self._tools[tool.name] = tool

    def _names(self, chosen: ChosenTool) -> tuple[str, ...]:
        """Empty for a hosted tool. A name that matches nothing is kept, to be refused."""
        if chosen.type not in _SUPPORTED:
            return ()
        name, targets = flat_name(chosen.namespace, chosen.name), self._targets.items()
        if chosen.type == "namespace":
            found = [flat for flat, target in targets if target.namespace == name]
        elif name in self._targets:
            found = [name]
        else:
            found = [flat for flat, target in targets if target.name == name]
        return tuple(found or [name])


def echo_tools(bodies: Iterable[ResponsesTool]) -> list[Json]:
    return [body.echo() for body in bodies if body.type in _SUPPORTED]


def flat_name(namespace: str, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


def custom_arguments(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)


def custom_input(arguments: str) -> str:
    """As much of a custom tool's text as arguments hold that may still be unfinished."""
    try:
        value = from_json(arguments, allow_partial="trailing-strings")
    except ValueError:
        return ""
    text = value.get("input") if isinstance(value, dict) else None
    return text if isinstance(text, str) else ""
