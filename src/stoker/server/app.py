"""The ASGI application."""

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from stoker import __version__
from stoker.runtime.pool import Pool
from stoker.server.errors import handle_errors
from stoker.server.openapi import describe_bodies
from stoker.server.options import ServerOptions
from stoker.server.request_log import RequestLog
from stoker.server.routes import (
    embeddings,
    generate,
    health,
    messages,
    models,
    responses,
    status,
    tokens,
)
from stoker.server.store import ResponseStore

_PREFIXES = ("/v1", "/api/v1", "")


def create_app(pool: Pool, options: ServerOptions) -> FastAPI:
    # The OpenAPI page comes from a package, so opening it asks nothing of any other host.
    app = FastAPIOffline(
        title="Stoker",
        version=__version__,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.pool = pool
    app.state.options = options
    app.state.store = ResponseStore(options.data_dir, options.response_retention_days)
    app.include_router(health.router)
    app.include_router(status.router)
    for prefix in _PREFIXES:
        for routes in (generate, responses, messages, embeddings, models):
            app.include_router(routes.router, prefix=prefix, include_in_schema=prefix == "/v1")
        app.include_router(tokens.router, prefix=prefix, include_in_schema=not prefix)
    # Where Cohere's current client asks.
    app.add_api_route("/v2/rerank", embeddings.rerank, methods=["POST"], include_in_schema=False)
    app.add_middleware(RequestLog)
    handle_errors(app)
    describe_bodies(app)
    return app
