"""The tools of a chat request, in today's fields and in the older `functions`."""

from typing import Annotated, Literal

from pydantic import Field

from stoker.core.bounds import MOST_TOOLS
from stoker.core.requests import Json, Tool, ToolChoice
from stoker.dialects.wire import Body, checked_choice


class FunctionBody(Body):
    name: Annotated[str, Field(min_length=1, max_length=256)]
    description: str = ""
    parameters: Json | None = None
    strict: bool = False


class ToolBody(Body):
    type: Literal["function"] = "function"
    function: FunctionBody


class Named(Body):
    name: str


class NamedTool(Body):
    type: Literal["function"] = "function"
    function: Named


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

    def to_tools(self) -> tuple[Tool, ...]:
        functions = [*(tool.function for tool in self.tools), *self.functions]
        return tuple(
            Tool(each.name, each.description, each.parameters, each.strict) for each in functions
        )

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
        return checked_choice(choice, [tool.name for tool in self.to_tools()])
