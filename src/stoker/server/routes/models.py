"""The models that are served."""

from fastapi import APIRouter

from stoker.core.requests import Json
from stoker.runtime.model import Model
from stoker.server.routes import ThePool

router = APIRouter(tags=["Models"])


@router.get("/models")
async def list_models(pool: ThePool) -> Json:
    await pool.registry.refresh()
    aliases = [describe(model) | {"id": alias} for alias, model in pool.registry.aliases.items()]
    return {"object": "list", "data": [*map(describe, pool.registry.models), *aliases]}


@router.get("/models/{model:path}")
async def get_model(model: str, pool: ThePool) -> Json:
    return describe(await pool.registry.find(model))


def describe(model: Model) -> Json:
    return {
        "id": model.source.id,
        "object": "model",
        "created": model.source.created,
        "owned_by": model.source.owner,
        "parent": None if model.host is model else model.host.source.id,
        "loaded": model.worker is not None,
        # Clients look for the context under OpenRouter's name or under vLLM's.
        "context_length": model.context,
        "max_model_len": model.context,
    }
