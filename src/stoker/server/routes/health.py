"""For probes and scrapers. Both read only what the server holds, so neither waits for a worker."""

from fastapi import APIRouter, Request, Response
from prometheus_client.exposition import choose_encoder

from stoker.server.replies import json_response
from stoker.server.routes import ThePoolIfAny

router = APIRouter(tags=["Status"])

_TROUBLES = {"stuck", "restarting"}


@router.head("/health", include_in_schema=False)
@router.get("/health", responses={503: {"description": "Starting, draining or unavailable."}})
async def health(request: Request, pool: ThePoolIfAny) -> Response:
    """Whether the server should be sent work, and the state of each model."""
    models = {model.source.id: model.state for model in pool.registry.models} if pool else {}
    status = request.app.state.lifecycle.phase
    if status == "serving":
        trouble = "degraded" if "ready" in models.values() else "unavailable"
        status = "ok" if _TROUBLES.isdisjoint(models.values()) else trouble
    usable = status in ("ok", "degraded")
    return json_response({"status": status, "models": models}, 200 if usable else 503)


@router.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    encode, kind = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(request.app.state.metrics.registry), headers={"content-type": kind})
