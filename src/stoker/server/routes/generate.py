"""Chat, plain completions and code completion."""

from fastapi import APIRouter, Request, Response

from stoker.dialects.chat import ChatBody, ChatResponder
from stoker.dialects.completions import CompletionBody, CompletionResponder
from stoker.dialects.infill import InfillBody, InfillResponder
from stoker.server.bodies import read_body
from stoker.server.openapi import takes
from stoker.server.replies import GenerationResponse
from stoker.server.routes import ThePool, admit
from stoker.server.waiting import translate

router = APIRouter(tags=["Generation"])


@router.post(
    "/chat/completions",
    openapi_extra=takes(ChatBody, {"messages": [{"role": "user", "content": "Hello!"}]}),
)
async def chat_completions(request: Request, pool: ThePool) -> Response:
    """Continues a conversation."""
    body = await read_body(request, ChatBody)
    wanted = await translate(request, body.to_request)
    return GenerationResponse(admit(request, pool, wanted), ChatResponder(body), stream=body.stream)


@router.post("/completions", openapi_extra=takes(CompletionBody, {"prompt": "Once upon a time"}))
async def completions(request: Request, pool: ThePool) -> Response:
    """Continues raw text, with no chat template."""
    body = await read_body(request, CompletionBody)
    wanted = await translate(request, body.to_request)
    return GenerationResponse(
        admit(request, pool, wanted), CompletionResponder(body), stream=body.stream
    )


@router.post(
    "/infill",
    openapi_extra=takes(InfillBody, {"input_prefix": "def add(a, b):\n", "input_suffix": "\n"}),
)
async def infill(request: Request, pool: ThePool) -> Response:
    """Writes the code between a prefix and a suffix, as llama-server does."""
    body = await read_body(request, InfillBody)
    wanted = await translate(request, body.to_request)
    return GenerationResponse(
        admit(request, pool, wanted), InfillResponder(body), stream=body.stream
    )
