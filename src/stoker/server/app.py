"""The ASGI application."""

from collections.abc import Callable, Sequence

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.datastructures import State
from starlette.types import ASGIApp, Scope

from stoker import __version__
from stoker.runtime.pool import Pool
from stoker.server.access import guarded
from stoker.server.errors import handle_errors
from stoker.server.gateway import with_model_addresses
from stoker.server.jobs.answering import Answerer
from stoker.server.jobs.runner import Runner
from stoker.server.lifecycle import Lifecycle
from stoker.server.observing import Observer
from stoker.server.observing.metrics import Metrics
from stoker.server.openapi import describe_bodies
from stoker.server.options import ServerOptions
from stoker.server.paths import with_plain_paths
from stoker.server.record import Record
from stoker.server.routes import (
    audio,
    batches,
    embeddings,
    files,
    generate,
    health,
    messages,
    models,
    ollama,
    ollama_models,
    responses,
    status,
    tokens,
)
from stoker.server.store import Store

_PREFIXES = ("/v1", "/api/v1", "")


def new_state(options: ServerOptions) -> State:
    """What the routes share. Until `add_pool`, only those that pass the start's gate can run."""
    state = State()
    state.options = options
    state.lifecycle = Lifecycle()
    state.metrics = Metrics()
    state.store = Store(options.data_dir, options.response_retention_days, options.store_url)
    state.pool = None
    return state


def add_pool(state: State, pool: Pool) -> None:
    store, metrics = state.store, state.metrics
    state.pool = pool
    state.runner = Runner(store, pool.registry, Answerer(pool.pipeline, store, metrics.count_line))
    metrics.read_from(pool)
    metrics.lines_in_flight.set_function(lambda: state.runner.in_flight)


def create_app(state: State, reporters: Sequence[Callable[[Scope, Record], None]]) -> ASGIApp:
    """The layers go around FastAPI's own, so that even its last-resort 500 passes through them."""
    app, options = _routes(), state.options
    app.state = state
    inner = guarded(state.lifecycle.around(app), options)
    observed = Observer(inner, state.metrics, reporters, content=options.log_content)
    return with_model_addresses(with_plain_paths(observed, options.root_path))


def _routes() -> FastAPI:
    # Swagger UI comes from a package, so opening /docs asks nothing of any other host.
    app = FastAPIOffline(
        title="Stoker",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        static_url="/page/swagger",
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.include_router(health.router)
    app.include_router(status.router)
    for prefix in _PREFIXES:
        for routes in (generate, responses, messages, embeddings, audio, files, batches, models):
            app.include_router(routes.router, prefix=prefix, include_in_schema=prefix == "/v1")
        app.include_router(tokens.router, prefix=prefix, include_in_schema=not prefix)
    app.include_router(ollama.router)
    app.include_router(ollama_models.router)
    # Where Cohere's current client asks.
    app.add_api_route("/v2/rerank", embeddings.rerank, methods=["POST"], include_in_schema=False)
    handle_errors(app)
    describe_bodies(app)
    return app
