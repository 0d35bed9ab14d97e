"""A request's prompt and reply, as the messages of OpenTelemetry's GenAI conventions."""

from stoker.core.encoder import EmbeddingRequest, RerankRequest
from stoker.core.requests import ChatRequest, CompletionRequest, Json, Message
from stoker.core.speech import TranscriptionRequest
from stoker.server.record import Record, Wanted


def content_of(record: Record) -> dict[str, list[Json]]:
    """Empty unless the operator has asked for content."""
    if record.reply is None or record.wanted is None:
        return {}
    output = [
        _text("assistant", "".join(pieces)) | {"finish_reason": record.reasons.get(choice, "error")}
        for choice, pieces in sorted(record.reply.items())
    ]
    return {"input": _input(record.wanted), "output": output}


def _input(wanted: Wanted) -> list[Json]:
    match wanted:
        case ChatRequest():
            return [_turn(message) for message in wanted.messages]
        case CompletionRequest():
            around = [wanted.suffix, *(each.text for each in wanted.snippets)]
            return [_text("user", str(text)) for text in (*wanted.prompts, *filter(None, around))]
        case EmbeddingRequest():
            return [_text("user", text) for text in wanted.texts]
        case RerankRequest():
            return [_text("user", text) for text in (wanted.query, *wanted.documents)]
        case TranscriptionRequest():
            return [_text("user", wanted.prompt)] if wanted.prompt else []


def _turn(message: Message) -> Json:
    turn = _text(message.role, message.content)
    turn["parts"] += [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
    return turn


def _text(role: str, text: str) -> Json:
    return {"role": role, "parts": [{"type": "text", "content": text}]}
