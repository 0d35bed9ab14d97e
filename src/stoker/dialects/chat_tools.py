"""The tools of a chat request: functions, custom tools, and the older `functions`."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field, model_validator

from stoker.core.bounds import MOST_TOOLS
from stoker.core.errors import InvalidRequestError
from stoker.core.requests import Tool, ToolChoice
from stoker.dialects.custom_tools import InputFormat
from stoker.dialects.schemas import HOLDERS, Parameters, SchemaHolder, held_in
from stoker.dialects.wire import Body, checked_choice

_Name = Annotated[str, Field(min_length=1, max_length=256)]


class FunctionBody(SchemaHolder):
    name: _Name
    description: str = ""
    parameters: Parameters | None = Field(None, validation_alias=held_in("parameters"))
    strict: bool = False

    def to_tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters, self.strict)


class CustomBody(Body):
    name: _Name
    description: str = ""
    format: InputFormat = InputFormat()

    def to_tool(self) -> Tool:
        return self.format.to_tool(self.name, self.description)

    def unknown_keys(self) -> Iterator[str]:
        yield from super().unknown_keys()
        if not self.format.is_enforced:
            yield "format"


class ToolBody(Body):
    type: Literal["function", "custom"] = "function"
    function: FunctionBody | None = None
    custom: CustomBody | None = None

    @model_validator(mode="before")
    @classmethod
    def _nest(cls, data: Any) -> Any:
        """A tool's fields may stand beside its `type`, as they do in Responses."""
        if not isinstance(data, dict):
            return data
        is_custom = data.get("type") == "custom" or data.get("custom")
        kind = "custom" if is_custom and not data.get("function") else "function"
        if not isinstance(own := data.get(kind) or {}, dict):
            return data
        fields = ("name", "description", "strict", "format", "required", *HOLDERS)
        strays = {key: data[key] for key in fields if key in data and own.get(key) is None}
        return data | dict.fromkeys([*strays, "custom"]) | {kind: own | strays}

    @property
    def definition(self) -> FunctionBody | CustomBody:
        definition = self.custom or self.function
        assert definition  # `_nest` has made one.
        return definition


class Named(Body):
    name: str


class NamedTool(Body):
    type: Literal["function", "custom"] = "function"
    function: Named = Field(validation_alias=AliasChoices("function", "custom"))


class Allowance(Body):
    mode: Literal["auto", "required"] = "auto"
    tools: list[NamedTool]


class AllowedTools(Body):
    type: Literal["allowed_tools"]
    allowed_tools: Allowance


class ToolsBody(Body):
    tools: Annotated[list[ToolBody], Field(max_length=MOST_TOOLS)] = []
    tool_choice: Literal["auto", "none", "required"] | NamedTool | AllowedTools | None = None
    parallel_tool_calls: bool = True
    functions: Annotated[list[FunctionBody], Field(max_length=MOST_TOOLS)] = []
    function_call: Literal["auto", "none"] | Named | None = None

    @property
    def speaks_functions(self) -> bool:
        return bool(self.functions) and not self.tools

    @property
    def custom_names(self) -> set[str]:
        return {tool.custom.name for tool in self.tools if tool.custom}

    def to_tools(self) -> tuple[Tool, ...]:
        definitions = [*(tool.definition for tool in self.tools), *self.functions]
        functions = {each.name for each in definitions if isinstance(each, FunctionBody)}
        if shared := functions & self.custom_names:
            raise InvalidRequestError(
                f"A function and a custom tool are both called {min(shared)!r}. Rename one.",
                param="tools",
            )
        return tuple(each.to_tool() for each in definitions)

    def to_tool_choice(self) -> ToolChoice:
        parallel = self.parallel_tool_calls and not self.speaks_functions
        match self.tool_choice or self.function_call or "auto":
            case NamedTool(function=Named(name=name)) | Named(name=name):
                choice = ToolChoice("required", (name,), parallel=False)
            case AllowedTools(allowed_tools=allowed):
                choice = ToolChoice(
                    allowed.mode, tuple(tool.function.name for tool in allowed.tools), parallel
                )
            case mode:
                choice = ToolChoice(mode, None, parallel)
        return checked_choice(choice, {tool.name for tool in self.to_tools()})
