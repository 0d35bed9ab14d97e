"""From a path as a client or a proxy joined it to the route that it means."""

import re

from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_REWRITES = {
    # A whole route was given as the base URL.
    r"^(/api|/openai)?(/v1)*/chat/completions(?=/(v1/|chat/completions$|models$))": "/v1",
    # The base URL ends in /v1, and the client adds its own. Others' examples begin with /openai.
    r"^(/api|/openai)?(/v1)+(?=/)": "/v1",
    # The same for Ollama's routes, or OpenAI's base URL was given to one of its clients.
    r"^(/api|/v1)+(?=/api/)": "",
    r"^/v1(?=/(health|metrics)$)": "",
}
_MODEL = re.compile(r"(/api)?(/v1)?/models/[^/].*")
"""A model's id is taken as it is."""


def with_plain_paths(app: ASGIApp, root: str) -> ASGIApp:
    """`root` is taken off a path that has it. Paths without it work too, as probes send them."""

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        path = plain_path(scope["path"], root)
        # The pages' addresses are relative, so the browser must have the right last slash.
        if scope["method"] == "GET" and root and scope["path"] == root:
            await RedirectResponse(f"{root.rpartition('/')[2]}/")(scope, receive, send)
        elif path == "/docs" and scope["path"].endswith("/"):
            await RedirectResponse("../docs")(scope, receive, send)
        else:
            await app({**scope, "path": path}, receive, send)

    return route


def plain_path(path: str, root: str) -> str:
    if _MODEL.fullmatch(path):
        return path
    # A base URL that was pasted, or read from a file, may end in a space or a carriage return.
    path = "".join(f"/{part}" for part in map(str.strip, path.split("/")) if part)
    if f"{path}/".startswith(f"{root}/"):
        path = path.removeprefix(root)
    for pattern, replacement in _REWRITES.items():
        path = re.sub(pattern, replacement, path)
    return path or "/"
