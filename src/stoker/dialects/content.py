"""Content as clients send it: text, a list of parts, or a tool's result as plain data."""

import json
from typing import Any

from pydantic import BeforeValidator

from stoker.core.requests import Json
from stoker.dialects.attachments import IMAGE_KINDS

_TEXT_KINDS = ("text", "input_text", "output_text", "refusal")
_OTHER_KINDS = (
    *IMAGE_KINDS,
    *("audio", "audio_url", "input_audio", "video", "video_url", "input_video"),
    *(
        "media",
        "file",
        "input_file",
        "document",
        "search_result",
        "tool_reference",
        "encrypted_content",
    ),
)
_PAYLOADS = {
    *("source", "data", "base64", "image_url", "audio_url", "video_url", "tool_name"),
    *("file_id", "file_data", "file_url"),
}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_parts(value: Any) -> list[Any]:
    """A message's content. What is neither text nor parts becomes JSON."""
    parts = [{"text": part} if isinstance(part, str) else part for part in _listed(value)]
    if all(isinstance(part, dict) and ("type" in part or "text" in part) for part in parts):
        return parts
    return result_parts(value)


AS_PARTS = BeforeValidator(as_parts, json_schema_input_type=str | list[Json])


def result_parts(value: Any) -> list[Any]:
    """A tool's result. Data may well have a `type` or a `text`, so a part must prove itself."""
    items = _listed(value)
    if not any(map(_is_part, items)):
        return [{"text": as_text(value)}]
    return [item if _is_part(item) else {"text": as_text(item)} for item in items]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_part(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    kind = item.get("type")
    if kind == "image" and str(item.get("url")).startswith("data:"):  # Other URLs are data.
        return True
    if kind in _OTHER_KINDS:
        return kind in item or not _PAYLOADS.isdisjoint(item)
    if kind == "resource":  # MCP's holds either text, which is data, or bytes.
        return isinstance(item.get(kind), dict) and "blob" in item[kind]
    if kind in _TEXT_KINDS:
        return isinstance(item.get("text", item.get("refusal")), str)
    return item.keys() == {"text"} and isinstance(item["text"], str)
