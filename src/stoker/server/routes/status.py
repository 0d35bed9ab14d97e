"""What the server is doing. A browser gets the chat page instead, which charts it."""

import math
import os
from dataclasses import asdict

import psutil
from fastapi import APIRouter, Request, Response

from stoker import __version__
from stoker.core.requests import Json
from stoker.runtime.kv_growth import reserved_bytes
from stoker.runtime.model import Model
from stoker.runtime.pool import Pool
from stoker.server.replies import json_response
from stoker.server.routes import ThePool, page
from stoker.server.routes.models import describe

router = APIRouter(tags=["Status"])
router.include_router(page.router)


@router.head("/", include_in_schema=False)  # How Ollama's clients see that a server is there.
@router.get("/")
async def status(request: Request, pool: ThePool) -> Response:
    """The models, with their memory, queues and token counts."""
    if page.is_wanted(request):
        response = await page.send_file(request, "index.html")
    else:
        await pool.registry.refresh()
        response = json_response(_server_status(pool))
    response.headers.add_vary_header("accept")
    return response


def _server_status(pool: Pool) -> Json:
    return {
        "name": "stoker",
        "version": __version__,
        "status": "ok",
        "memory_bytes": sum(map(_resident_bytes, [os.getpid(), *pool.loader.pids])),
        "models": [_model_status(pool, model) for model in pool.registry.models],
        "broken": pool.registry.broken,
    }


def _model_status(pool: Pool, model: Model) -> Json:
    facts = describe(model) | {"task": model.source.task, "state": model.state}
    if model.host is model and (
        worker := model.worker
    ):  # An adapter or a preset is part of its base.
        facts |= asdict(model.stats)
        facts["memory_bytes"] = _resident_bytes(worker.pid)
        facts["memory_reserved_bytes"] = reserved_bytes(worker)
        left = pool.loader.seconds_left(model)
        facts["unloads_in_seconds"] = None if math.isinf(left) else round(left, 1)
    return facts


def _resident_bytes(pid: int) -> int:
    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:  # A worker that has just ended.
        return 0
