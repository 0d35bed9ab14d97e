"""Function, custom and namespaced tools. To the model, each is a function with one flat name."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stoker.core.bounds import MOST_TOOLS
from stoker.core.errors import InvalidRequestError
from stoker.core.requests import Json, Tool, ToolChoice
from stoker.dialects.custom_tools import InputFormat
from stoker.dialects.schemas import Parameters, SchemaHolder, held_in
from stoker.dialects.wire import Body, checked_choice, hosted_tool_error

_CALLABLE = ("function", "custom")
_SUPPORTED = (*_CALLABLE, "namespace")

Mode = Literal["auto", "none", "required"]


class ResponsesTool(SchemaHolder):
    type: str = "function"
    name: Annotated[str, Field(max_length=256)] = ""
    description: str = ""
    parameters: Parameters | None = Field(None, validation_alias=held_in("parameters"))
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
        if self.type == "custom" and not self.format.is_enforced:
            yield "format"

    def to_tool(self, namespace: str) -> Tool:
        name = flat_name(namespace, self.name)
        if self.type == "function":
            return Tool(name, self.description, self.parameters, self.strict)
        return self.format.to_tool(name, self.description)

    def echo(self) -> Json:
        head = {"type": self.type, "name": self.name, "description": self.description}
        if self.type == "namespace":
            return head | {"tools": echo_tools(self.tools)}
        if self.type == "function":
            return head | {"parameters": self.parameters, "strict": self.strict}
        return head | {"format": self.format.echo()}


class ChosenTool(Body):
    type: str = "function"
    name: str = ""
    namespace: str = ""

    def echo(self) -> Json:
        return {"type": self.type} | self.model_dump(exclude_defaults=True)


class ToolChoiceBody(ChosenTool):
    """One tool, or with the type `allowed_tools` several."""

    mode: Literal["auto", "required"] = "auto"
    tools: Annotated[list[ChosenTool], Field(max_length=MOST_TOOLS)] = []

    def echo(self) -> Json:
        if self.type != "allowed_tools":
            return super().echo()
        return {"type": self.type, "mode": self.mode, "tools": [each.echo() for each in self.tools]}


@dataclass(frozen=True, slots=True)
class ToolTarget:
    """A tool as the client knows it."""

    name: str
    namespace: str = ""
    custom: bool = False


class ResponsesToolbox:
    def __init__(self, bodies: Iterable[ResponsesTool]) -> None:
        self._tools: dict[str, Tool] = {}
        self._targets: dict[str, ToolTarget] = {}
        for body in bodies:
            if body.type == "namespace":
                self._add(body.tools, body.name, body.description)
            else:
                self._add([body])

    @property
    def tools(self) -> tuple[Tool, ...]:
        return tuple(self._tools.values())

    def target(self, name: str) -> ToolTarget:
        return self._targets.get(name, ToolTarget(name))

    def choice(self, wanted: Mode | ToolChoiceBody, *, parallel: bool) -> ToolChoice:
        if isinstance(wanted, str):
            choice = ToolChoice(wanted, None, parallel)
        elif wanted.type == "allowed_tools":
            names = tuple(
                dict.fromkeys(name for tool in wanted.tools for name in self._names(tool))
            )
            if not names and wanted.mode == "required":
                raise hosted_tool_error(wanted.tools[0].type if wanted.tools else wanted.type)
            choice = ToolChoice(wanted.mode, names, parallel) if names else ToolChoice("none")
        elif names := self._names(wanted):
            choice = ToolChoice("required", names, parallel=False)
        else:
            raise hosted_tool_error(wanted.type)
        return checked_choice(choice, self._tools.keys())

    def _add(self, bodies: Iterable[ResponsesTool], namespace: str = "", preface: str = "") -> None:
        for body in bodies:
            if body.type not in _CALLABLE:
                continue
            tool = body.to_tool(namespace)
            if preface:  # A namespace is described once, with its first tool.
                description = f"About the {namespace} tools: {preface}\n\n{tool.description}"
                tool, preface = replace(tool, description=description), ""
            target = ToolTarget(body.name, namespace, body.type == "custom")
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
