"""Input items, from the many forms that clients send to the one that is stored and listed.

Output items have that form too, so a stored conversation is one list of them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from stoker.core.errors import InvalidRequestError
from stoker.core.requests import Json, Message, ToolCall
from stoker.dialects.content import AS_PARTS, as_text, result_parts, stand_in_for_media
from stoker.dialects.custom_tools import custom_arguments
from stoker.dialects.responses.output import reasoning_part, text_part
from stoker.dialects.responses.tools import ResponsesTool, echo_tools, flat_name
from stoker.dialects.turns import join_turns
from stoker.dialects.wire import Body

_UNSUPPORTED = {
    "compaction": "holds a summary that only its maker can read. Send the items that it stands for",
    "compaction_trigger": "asks for compaction, which is not supported. Ask for a summary instead",
}


class ItemPart(Body):
    type: str = "input_text"
    text: str | None = Field(None, validation_alias=AliasChoices("text", "refusal"))
    annotations: list[Any] = []
    logprobs: list[Any] = []


Parts = Annotated[list[ItemPart], AS_PARTS]
Text = Annotated[str, BeforeValidator(as_text)]


class ItemBody(Body):
    """The fields of every kind of item, as a flaw in an agent's history must not be refused."""

    type: str = ""
    id: str = ""
    status: str = ""
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: Parts = []
    summary: Parts = []
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: Text = ""
    input: Text = ""
    output: Annotated[
        list[ItemPart], BeforeValidator(result_parts, json_schema_input_type=Any)
    ] = []
    tools: list[ResponsesTool] = []

    @property
    def kind(self) -> str:
        only_id = self.model_fields_set == {"id"}
        return self.type or ("item_reference" if only_id else "message")

    @property
    def problem(self) -> str | None:
        """Why no reply could be right if this item were skipped."""
        if self.kind == "configuration_update" and "text" in (self.model_extra or ()):
            return "changes the format, which only the request's own text.format can do"
        return _UNSUPPORTED.get(self.kind)

    @property
    def is_users(self) -> bool:
        return self.kind == "message" and self.role == "user"

    @property
    def is_models(self) -> bool:
        return self.role == "assistant" or self.kind.endswith(("_call", "_reference", "reasoning"))


class ItemReader:
    def __init__(self, referenced: Mapping[str, Json]) -> None:
        self._referenced = referenced
        self.ignored: list[str] = []

    def read(self, bodies: Sequence[ItemBody]) -> Iterator[Json]:
        answered = max((at for at, body in enumerate(bodies) if body.is_models), default=-1)
        for at, body in enumerate(bodies):
            param = f"input[{at}]"
            if problem := body.problem:
                raise InvalidRequestError(f"{param} {problem}.", param=param)
            if body.kind == "item_reference" and body.id in self._referenced:
                yield self._referenced[body.id]
            elif fields := self._fields(body, param, newest=body.is_users and at > answered):
                yield {"id": body.id, "type": body.kind, "status": "completed", **fields}
            else:
                self.ignored.append(param)

    def _fields(self, body: ItemBody, param: str, *, newest: bool) -> Json | None:
        call = {"call_id": body.call_id, "name": body.name}
        if body.namespace:
            call["namespace"] = body.namespace
        match body.kind:
            case "message":
                texts = self._texts(body.content, f"{param}.content", newest=newest)
                write = text_part if body.role == "assistant" else _input_part
                return {"role": body.role, "content": [write(text) for text in texts]}
            case "reasoning":
                texts = self._texts(body.content or body.summary, f"{param}.content")
                return {"summary": [], "content": [*map(reasoning_part, texts)]} if texts else None
            case "function_call":
                return call | {"arguments": body.arguments}
            case "custom_tool_call":
                return call | {"input": body.input}
            case "function_call_output" | "custom_tool_call_output":
                texts = self._texts(body.output, f"{param}.output")
                return {"call_id": body.call_id, "output": "\n".join(texts)}
            case "additional_tools":
                return {"role": "developer", "tools": echo_tools(body.tools)}
        return None

    def _texts(self, parts: list[ItemPart], param: str, *, newest: bool = False) -> list[str]:
        texts = []
        for at, part in enumerate(parts):
            if part.text is not None or part.type.endswith("text"):
                texts.append(part.text or "")
            else:
                where = f"{param}[{at}]"
                texts.append(stand_in_for_media(part.type, where, newest_user_turn=newest))
                self.ignored.append(where)
        return texts


def to_messages(items: Iterable[Json]) -> tuple[Message, ...]:
    return join_turns(_message(item) for item in items if item["type"] != "additional_tools")


def added_tools(items: Iterable[Json]) -> list[ResponsesTool]:
    return [ResponsesTool.parse(tool) for item in items for tool in item.get("tools", ())]


def _message(item: Json) -> Message:
    text = "\n".join(part["text"] for part in item.get("content", ()))
    match item["type"]:
        case "message":
            return Message("system" if item["role"] == "developer" else item["role"], text)
        case "reasoning":
            return Message("assistant", reasoning=text)
        case "function_call":
            return _call(item, item["arguments"])
        case "custom_tool_call":
            return _call(item, custom_arguments(item["input"]))
    return Message("tool", item["output"], tool_call_id=item["call_id"])


def _call(item: Json, arguments: str) -> Message:
    name = flat_name(item.get("namespace", ""), item["name"])
    return Message("assistant", tool_calls=(ToolCall(item["call_id"], name, arguments),))


def _input_part(text: str) -> Json:
    return {"type": "input_text", "text": text}
