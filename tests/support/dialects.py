"""The least request of each API that generates, and its translation with no server."""

from stoker.chat.attachments import as_text_only
from stoker.dialects.chat import ChatBody
from stoker.dialects.completions import CompletionBody
from stoker.dialects.messages import MessagesBody
from stoker.dialects.responses import ResponsesBody

_HELLO = [{"role": "user", "content": "Hello"}]
APIS = {
    "chat": {"messages": _HELLO},
    "completions": {"prompt": "Hello"},
    "responses": {"input": "Hello"},
    "messages": {"messages": _HELLO},
}
CHATS = ("chat", "responses", "messages")


def for_text_model(request):
    return as_text_only(request, "")


def translate(api, /, **fields):
    body = APIS[api] | fields
    if api == "responses":
        return ResponsesBody.parse(body).to_turn([], {}).request
    kind = {"chat": ChatBody, "completions": CompletionBody, "messages": MessagesBody}[api]
    return kind.parse(body).to_request()
