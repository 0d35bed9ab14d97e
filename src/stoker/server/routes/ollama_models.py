"""Ollama's routes that list, describe, download and delete models."""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import APIRouter, Request, Response

from stoker.core.errors import StokerError
from stoker.core.names import OLLAMA_PREFIX, tagged
from stoker.core.requests import Json
from stoker.dialects.ollama import (
    API_VERSION,
    NDJSON,
    NamingBody,
    PullBody,
    error_body,
    line,
    models,
)
from stoker.runtime.describing import describe, facts_of
from stoker.runtime.kv_growth import reserved_bytes
from stoker.runtime.manager import Manager
from stoker.runtime.model import Model
from stoker.runtime.registry import Registry
from stoker.server.admin import require_manager
from stoker.server.bodies import read_body
from stoker.server.openapi import takes
from stoker.server.record import record_of
from stoker.server.replies import ClosingStream, json_response, report_ignored
from stoker.server.routes import ThePool
from stoker.server.waiting import until_disconnect

router = APIRouter(prefix="/api", tags=["Ollama"])

_EXAMPLE = {"model": "HuggingFaceTB/SmolLM2-360M-Instruct"}
_PRESET = "For another name, system prompt or parameters, add a preset to stoker.toml."
_LEFT_OUT = {
    "create": f"Stoker serves GGUF files and model folders as they are. {_PRESET}",
    "blobs/{digest}": "Stoker serves GGUF files and model folders as they are.",
    "copy": _PRESET,
    "push": "Stoker sends no model anywhere. Use Ollama itself for that.",
}


class NotOfferedError(StokerError):
    status = 501
    code = "not_implemented"


@router.head("/version", include_in_schema=False)
@router.get("/version")
async def ollama_version() -> Json:
    """The release of Ollama whose API is offered. `GET /` gives Stoker's own."""
    return {"version": API_VERSION}


@router.head("/tags", include_in_schema=False)
@router.get("/tags")
async def ollama_tags(pool: ThePool) -> Response:
    """The models that are served, newest first."""
    registry = pool.registry
    await registry.refresh()
    named = {model.source.id: model for model in registry.models} | registry.aliases
    newest_first = sorted(named.items(), key=lambda each: -each[1].source.created)
    entries = [await _listed(registry, name, model) for name, model in newest_first]
    return json_response({"models": entries})


@router.get("/ps")
async def ollama_ps(pool: ThePool) -> Response:
    """The models that are loaded. An adapter's or a preset's memory counts as its base's."""
    await pool.registry.refresh()
    entries = [
        models.running(
            await _listed(pool.registry, model.source.id, model),
            memory=0 if model.base else reserved_bytes(worker),
            on_cpu=model.host.config.options.on_cpu,
            context=worker.limits.context,
            seconds_left=pool.loader.seconds_left(model),
        )
        for model in pool.registry.models
        if (worker := model.worker)
    ]
    return json_response({"models": entries})


@router.post("/show", openapi_extra=takes(NamingBody, _EXAMPLE))
async def ollama_show(request: Request, pool: ThePool) -> Response:
    """A model's architecture, capabilities and defaults. It needs no weights."""
    body = await read_body(request, NamingBody)
    description = await describe(await pool.registry.find(body.model))
    headers = report_ignored(request.scope, body.unknown_keys())
    return json_response(models.shown(description), headers=headers)


@router.post("/pull", openapi_extra=takes(PullBody, _EXAMPLE))
async def ollama_pull(request: Request) -> Response:
    """Downloads a model, and serves it. It needs `--manage-models`."""
    manager = require_manager(request, "download")
    body = await read_body(request, PullBody)
    headers = report_ignored(request.scope, body.unknown_keys())
    manager.require_room()
    if body.stream:
        return ClosingStream(_pull_lines(request, manager, body.model), NDJSON, headers)
    await until_disconnect(request.receive, _pull(manager, body.model))
    return json_response({"status": "success"}, headers=headers)


@router.delete("/delete", openapi_extra=takes(NamingBody, _EXAMPLE))
async def ollama_delete(request: Request) -> Response:
    """Deletes a model that was downloaded. It needs `--manage-models`."""
    manager = require_manager(request, "delete")
    body = await read_body(request, NamingBody)
    await manager.delete(body.model)
    return Response(headers=report_ignored(request.scope, body.unknown_keys()))


def _refuse_left_out(path: str, cure: str) -> None:
    async def refuse() -> Response:
        raise NotOfferedError(f"/api/{path.partition('/')[0]} is not offered. {cure}")

    router.add_api_route(f"/{path}", refuse, methods=["POST"], include_in_schema=False)


for _path, _cure in _LEFT_OUT.items():
    _refuse_left_out(_path, _cure)


async def _listed(registry: Registry, name: str, model: Model) -> Json:
    """Under the name that Ollama would give it, unless that means another model here."""
    usual = tagged(name.removeprefix(OLLAMA_PREFIX))
    name = usual if registry.resolve(usual) == model.source.id else name
    modelfile = model.source.modelfile
    stamps = repr((model.source.id, sorted(model.revision))).encode()
    digest = modelfile.digest if modelfile else hashlib.sha256(stamps).hexdigest()
    return models.listed(name, digest, model.source, await facts_of(model))


async def _pull(manager: Manager, name: str) -> None:
    async with aclosing(manager.pull(name)) as reports:
        async for _ in reports:
            pass


async def _pull_lines(request: Request, manager: Manager, name: str) -> AsyncGenerator[bytes]:
    last = line({"status": "pulling manifest"})
    yield last
    try:
        async with aclosing(manager.pull(name)) as reports:
            async for files in reports:
                for file in files:
                    yield (last := line(models.pulling(file)))
                if not files:
                    yield last  # Or a client would time out while a large file is checked.
    except StokerError as error:
        record_of(request.scope).error = error
        yield line(error_body(error))
    else:
        yield line({"status": "success"})
