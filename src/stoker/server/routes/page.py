"""The files of the chat page and of the API's own."""

import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

_FOLDER = Path(__file__).parents[1] / "page"
_FILES = StaticFiles(directory=_FOLDER)
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",  # Attached pictures.
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The sanitiser is the only code that may turn a string into elements.
    "require-trusted-types-for 'script'",
    "trusted-types dompurify",
)
_DOCS_POLICY = (
    "default-src 'self'",
    "style-src 'self' 'unsafe-inline'",
    "img-src 'self' data:",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",  # Or an upgrade could mix old modules with new.
}
# Python asks the system for these, and Windows often calls JavaScript plain text.
_TYPES = {".js": "text/javascript", ".mjs": "text/javascript", ".css": "text/css"}


def is_wanted(request: Request) -> bool:
    return any("text/html" in accepted.lower() for accepted in request.headers.getlist("accept"))


def index() -> Response:
    """Its hundred files are named by a digest of them all, so that a browser may keep them."""
    text = (_FOLDER / "index.html").read_text(encoding="utf-8")
    return HTMLResponse(text.replace('="page/', f'="page/@{_digest()}/'), headers=_HEADERS)


@router.get("/docs")
async def docs(request: Request) -> Response:
    response = await send_file(request, "docs.html")
    response.headers["content-security-policy"] = "; ".join(_DOCS_POLICY)
    return response


@router.get("/page/@{digest}/{path:path}")
async def send_lasting_file(request: Request, digest: str, path: str) -> Response:
    response = await send_file(request, path)
    # Another is from a page opened before an upgrade, or from a replica of another release.
    if digest == _digest():
        response.headers["cache-control"] = "max-age=31536000, immutable"
    return response


@router.get("/page/{path:path}")
async def send_file(request: Request, path: str) -> Response:
    response = await _FILES.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    if kind := _TYPES.get(Path(path).suffix):
        response.headers["content-type"] = f"{kind}; charset=utf-8"
    return response


@cache
def _digest() -> str:
    files = sorted(path for path in _FOLDER.rglob("*") if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]
