"""Input items, from the many forms that clients send to the one that is stored and listed.

Output items have that form too, so a stored conversation is one list of them. While a request is
read, its items hold an `Attachment` in the place of each part that is not text.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from stoker.core.errors import InvalidRequestError
from stoker.core.requests import ONLY_TEXT_NOTE, Attachment, Json, Message, Part, ToolCall
from stoker.dialects.attachments import ContentPart, parts_of
from stoker.dialects.content import AS_PARTS, as_text, result_parts
from stoker.dialects.custom_tools import custom_arguments
from stoker.dialects.responses.output import reasoning_part, text_part
from stoker.dialects.responses.tools import ResponsesTool, echo_tools, flat_name
from stoker.dialects.turns import join_turns
from stoker.dialects.wire import Body

_UNSUPPORTED = {
    "compaction": "holds a summary that only its maker can read. Send the items that it stands for",
    "compaction_trigger": "asks for compaction, which is not supported. Ask for a summary instead",
}


class ItemPart(ContentPart):
    type: str = "input_text"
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
                parts = parts_of(body.content, f"{param}.content", self.ignored, newest=newest)
                write = text_part if body.role == "assistant" else _input_part
                return {"role": body.role, "content": _written(parts, write)}
            case "reasoning":
                texts = self._texts(body.content or body.summary, f"{param}.content")
                return {"summary": [], "content": [*map(reasoning_part, texts)]} if texts else None
            case "function_call":
                return call | {"arguments": body.arguments}
            case "custom_tool_call":
                return call | {"input": body.input}
            case "function_call_output" | "custom_tool_call_output":
                parts = parts_of(body.output, f"{param}.output", self.ignored)
                return {"call_id": body.call_id, "output": _written(parts, _input_part)}
            case "additional_tools":
                return {"role": "developer", "tools": echo_tools(body.tools)}
        return None

    def _texts(self, content: list[ItemPart], param: str) -> list[str]:
        parts = list(parts_of(content, param, self.ignored))
        self.ignored += (part.param for part in parts if isinstance(part, Attachment))
        return [part if isinstance(part, str) else ONLY_TEXT_NOTE for part in parts]


def as_stored(item: Json) -> Json:
    """Of attachments, only images are kept. A tool's output that has none is one text."""
    if not (name := _parts_field(item)):
        return item
    parts = [_stored_part(part, item) for part in item[name]]
    if name == "output" and all("text" in part for part in parts):
        return item | {name: "\n".join(part["text"] for part in parts)}
    return item | {name: parts}


def restored(history: Iterable[Json]) -> Iterator[Json]:
    for at, item in enumerate(history):
        if name := _parts_field(item):
            param, parts = f"previous_response_id.input[{at}].{name}", enumerate(item[name])
            item = item | {name: [_restored_part(part, f"{param}[{n}]") for n, part in parts]}
        yield item


def to_messages(items: Iterable[Json]) -> tuple[Message, ...]:
    return join_turns(_message(item) for item in items if item["type"] != "additional_tools")


def added_tools(items: Iterable[Json]) -> list[ResponsesTool]:
    return [ResponsesTool.parse(tool) for item in items for tool in item.get("tools", ())]


def _message(item: Json) -> Message:
    content = _read(item.get("content", []))
    match item["type"]:
        case "message":
            return Message("system" if item["role"] == "developer" else item["role"]).with_parts(
                content
            )
        case "reasoning":
            return Message(
                "assistant", reasoning="\n".join(part["text"] for part in item.get("content", ()))
            )
        case "function_call":
            return _call(item, item["arguments"])
        case "custom_tool_call":
            return _call(item, custom_arguments(item["input"]))
    return Message("tool", tool_call_id=item["call_id"]).with_parts(_read(item["output"]))


def _call(item: Json, arguments: str) -> Message:
    name = flat_name(item.get("namespace", ""), item["name"])
    return Message("assistant", tool_calls=(ToolCall(item["call_id"], name, arguments),))


def _written(parts: Iterable[Part], write: Callable[[str], Json]) -> list[Json | Attachment]:
    return [write(part) if isinstance(part, str) else part for part in parts]


def _read(content: str | list[Json | Attachment]) -> list[Part]:
    if isinstance(content, str):
        return [content]
    return [part if isinstance(part, Attachment) else part["text"] for part in content]


def _stored_part(part: Json | Attachment, item: Json) -> Json:
    if not isinstance(part, Attachment):
        return part
    if part.source or part.flaw:
        return {"type": "input_image", "image_url": part.source or None, "detail": part.detail}
    return (text_part if item.get("role") == "assistant" else _input_part)(ONLY_TEXT_NOTE)


def _restored_part(part: Json, param: str) -> Json | Attachment:
    if part["type"] != "input_image":
        return part
    return ContentPart.parse(part).to_attachment(param, [], newest=False)


def _parts_field(item: Json) -> str | None:
    return next((name for name in ("content", "output") if isinstance(item.get(name), list)), None)


def _input_part(text: str) -> Json:
    return {"type": "input_text", "text": text}
