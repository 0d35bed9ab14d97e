"""Text to token ids and back. Neither needs the model's weights."""

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, Field, StrictInt

from stoker.dialects.chat import ConversationBody
from stoker.dialects.wire import Body
from stoker.server.bodies import read_body, read_json
from stoker.server.openapi import takes
from stoker.server.record import record_of
from stoker.server.replies import json_response, report_ignored
from stoker.server.routes import ThePool
from stoker.server.waiting import compute, translate, until_disconnect

router = APIRouter(tags=["Tokens"])


class TokenizeBody(Body):
    """To count a chat, send `messages` and any field that shapes them, in place of `prompt`."""

    model: str | None = None
    prompt: str = Field(validation_alias=AliasChoices("prompt", "text", "content"))
    add_special_tokens: bool = True


class DetokenizeBody(Body):
    model: str | None = None
    tokens: list[StrictInt] = Field(fail_fast=True)


@router.post("/tokenize", openapi_extra=takes(TokenizeBody, {"prompt": "Hello!"}))
async def tokenize(request: Request, pool: ThePool) -> Response:
    """The very ids that a completion or a chat would be given."""
    data = await read_json(request)
    if data.get("messages") is not None:
        chat = await translate(request, lambda: ConversationBody.parse(data).to_request())
        model = await pool.registry.find(chat.model)
        work = pool.pipeline.prompt(model, chat, record_of(request.scope).size)
        prompt = await until_disconnect(request.receive, work)
        tokens, ignored = list(prompt.tokens), prompt.ignored
    else:
        body = await translate(request, lambda: TokenizeBody.parse(data))
        model = await pool.registry.find(body.model)
        processor = await model.processor()
        tokens = await compute(
            request, lambda: processor.encode_raw(body.prompt, framed=body.add_special_tokens)
        )
        ignored = tuple(body.unknown_keys())
    reply = {"tokens": tokens, "count": len(tokens), "max_model_len": model.context}
    return json_response(reply, headers=report_ignored(request.scope, ignored))


@router.post("/detokenize", openapi_extra=takes(DetokenizeBody, {"tokens": [19556, 17]}))
async def detokenize(request: Request, pool: ThePool) -> Response:
    body = await read_body(request, DetokenizeBody)
    processor = await (await pool.registry.find(body.model)).processor()
    text = await compute(request, lambda: processor.decode(body.tokens, "tokens"))
    # vLLM's clients read the first key, and llama-server's the second.
    return json_response(
        {"prompt": text, "content": text},
        headers=report_ignored(request.scope, body.unknown_keys()),
    )
