"""Anthropic's Messages API."""

from fastapi import APIRouter, Request, Response

from stoker.dialects.messages import FIELD_NAMES, CountTokensBody, MessagesBody, MessagesResponder
from stoker.server.bodies import read_body
from stoker.server.openapi import takes
from stoker.server.record import record_of
from stoker.server.replies import GenerationResponse, json_response, report_ignored
from stoker.server.routes import ThePool, admit
from stoker.server.waiting import translate, until_disconnect

router = APIRouter(tags=["Messages"])

_EXAMPLE = {"messages": [{"role": "user", "content": "Hello!"}]}


@router.post("/messages", openapi_extra=takes(MessagesBody, _EXAMPLE | {"max_tokens": 256}))
async def create_message(request: Request, pool: ThePool) -> Response:
    """Continues a conversation, or its last turn if that is the assistant's."""
    body = await read_body(request, MessagesBody)
    chat = await translate(request, body.to_request)
    return GenerationResponse(
        admit(request, pool, chat),
        MessagesResponder(chat.options),
        stream=body.stream,
        field_names=FIELD_NAMES,
    )


@router.post("/messages/count_tokens", openapi_extra=takes(CountTokensBody, _EXAMPLE))
async def count_tokens(request: Request, pool: ThePool) -> Response:
    """The exact length of the prompt, even past the context. It needs no weights."""
    chat = await translate(request, (await read_body(request, CountTokensBody)).to_request)
    model, size = await pool.registry.find(chat.model), record_of(request.scope).size
    prompt = await until_disconnect(request.receive, pool.pipeline.prompt(model, chat, size))
    headers = report_ignored(request.scope, prompt.ignored, FIELD_NAMES)
    return json_response({"input_tokens": len(prompt.tokens)}, headers=headers)
