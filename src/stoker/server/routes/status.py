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
from stoker.runtime.worker import Worker
from stoker.server.admin import management
from stoker.server.lifecycle import Lifecycle
from stoker.server.replies import json_response
from stoker.server.routes import ThePoolIfAny, page
from stoker.server.routes.models import describe

router = APIRouter(tags=["Status"])
router.include_router(page.router)


@router.head("/", include_in_schema=False)  # How Ollama's clients see that a server is there.
@router.get("/")
async def status(request: Request, pool: ThePoolIfAny) -> Response:
    """The models, with their memory, queues and token counts. It answers during the start too."""
    if page.is_wanted(request):
        response = page.index()
    else:
        if pool:
            await pool.registry.refresh()
        response = json_response(_server_status(request) | _pool_status(pool))
    response.headers.add_vary_header("accept")
    return response


def _server_status(request: Request) -> Json:
    lifecycle: Lifecycle = request.app.state.lifecycle
    return {
        "name": "stoker",
        "version": __version__,
        "status": "ok" if lifecycle.has_opened else "starting",
        "started_at": round(lifecycle.began, 3),
        "starting": None if lifecycle.has_opened else _start_status(lifecycle),
        "management": management(request),
    }


def _start_status(lifecycle: Lifecycle) -> Json:
    download = lifecycle.download
    return {"download": download and asdict(download), "waiting": lifecycle.held}


def _pool_status(pool: Pool | None) -> Json:
    if pool is None:
        return {"memory_bytes": _resident_bytes(os.getpid()), "models": [], "broken": {}}
    return {
        "memory_bytes": sum(map(_resident_bytes, [os.getpid(), *pool.loader.pids])),
        "models": [_model_status(pool, model) for model in pool.registry.models],
        "broken": pool.registry.broken,
    }


def _model_status(pool: Pool, model: Model) -> Json:
    size = None if model.config.preset_of else model.source.size
    facts = describe(model) | {"task": model.source.task, "state": model.state, "size_bytes": size}
    if model.host is not model:  # An adapter or a preset is part of its base.
        return facts
    if worker := model.worker:
        return facts | _loaded_status(pool, model, worker)
    facts |= {"running": 0, "waiting": pool.admission.waiting(model)}
    if worker := pool.loader.starting.get(model):
        facts |= {"memory_bytes": _resident_bytes(worker.pid), "load_progress": worker.converted}
    return facts


def _loaded_status(pool: Pool, model: Model, worker: Worker) -> Json:
    left = pool.loader.seconds_left(model)
    return asdict(model.stats) | {
        "memory_bytes": _resident_bytes(worker.pid),
        "memory_reserved_bytes": reserved_bytes(worker),
        "unloads_in_seconds": None if math.isinf(left) else round(left, 1),
    }


def _resident_bytes(pid: int) -> int:
    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:  # A worker that has just ended.
        return 0
