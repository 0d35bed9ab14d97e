"""The tools of a request, which the conversation may load and withdraw as it goes."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stoker.core.requests import Tool, ToolChoice
from stoker.dialects.schemas import Parameters, SchemaHolder, held_in
from stoker.dialects.wire import Body, checked_choice, hosted_tool_error


class MessagesTool(SchemaHolder):
    type: str = "custom"
    name: Annotated[str, Field(max_length=256)] = ""
    description: str = ""
    input_schema: Parameters | None = Field(None, validation_alias=held_in("input_schema"))
    strict: bool = False
    defer_loading: bool = False

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if self.type in ("custom", "function") and not self.name:
            raise ValueError("a tool needs a name, which in this API stands beside input_schema")
        return self

    @property
    def built_in(self) -> bool:
        """Anthropic either runs it or has trained its models on its schema."""
        return self.type not in ("custom", "function")

    def unknown_keys(self) -> Iterator[str]:
        return iter([self.type]) if self.built_in else super().unknown_keys()


class MessagesToolChoice(Body):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class MessagesToolbox:
    def __init__(self, bodies: Sequence[MessagesTool]) -> None:
        self._known = {body.name: body for body in bodies}
        # Only a search by the client can load a deferred tool. Without one, all are shown.
        hosted_search = any(body.type.startswith("tool_search") for body in bodies)
        self._hidden = {body.name for body in bodies if body.defer_loading and not hosted_search}

    @property
    def tools(self) -> tuple[Tool, ...]:
        return tuple(
            Tool(name, body.description, body.input_schema, body.strict)
            for name, body in self._known.items()
            if not (body.built_in or name in self._hidden)
        )

    def define(self, body: MessagesTool) -> None:
        self._known[body.name] = body

    def show(self, name: str) -> None:
        self._hidden.discard(name)

    def hide(self, name: str) -> None:
        self._hidden.add(name)

    def choose(self, wanted: MessagesToolChoice) -> ToolChoice:
        """Shows a tool that is chosen by name, even if it was deferred."""
        parallel = not wanted.disable_parallel_tool_use
        if wanted.type == "tool":
            if (body := self._known.get(wanted.name)) and body.built_in:
                raise hosted_tool_error(body.type)
            self.show(wanted.name)
            choice = ToolChoice("required", (wanted.name,), parallel=False)
        else:
            choice = ToolChoice("required" if wanted.type == "any" else wanted.type, None, parallel)
        return checked_choice(choice, {tool.name for tool in self.tools})
