"""What the server is doing."""

from dataclasses import asdict

from fastapi import APIRouter

from stoker import __version__
from stoker.core.requests import Json
from stoker.server.routes import ThePool
from stoker.server.routes.models import describe

router = APIRouter(tags=["Status"])


@router.get("/")
async def status(pool: ThePool) -> Json:
    await pool.refresh()
    models = [
        describe(model) | (asdict(model.worker.stats) if model.worker else {})
        for model in pool.models
    ]
    return {
        "name": "stoker",
        "version": __version__,
        "status": "ok",
        "models": models,
        "broken": pool.broken,
    }
