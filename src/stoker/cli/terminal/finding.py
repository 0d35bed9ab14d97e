"""Which server to ask: the one named, the one running here, or a new one."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from rich.console import Console
from rich.text import Text

from stoker.cli.api_keys import listed_keys
from stoker.cli.settings import DEFAULT_MODEL, Settings
from stoker.cli.terminal.client import Client, NoServerError
from stoker.core.errors import StokerError
from stoker.core.logs import configure_logging
from stoker.core.models import ModelSource
from stoker.core.requests import Json
from stoker.launcher import serve

OLLAMAS_PORT = 11434


@contextmanager
def running_server(url: str | None, key: str | None, *, as_admin: bool = False) -> Iterator[Client]:
    """Raises `NoServerError` if there is none."""
    settings = Settings.load()
    key = key or _own_key(settings, as_admin=as_admin)
    failures = []
    for address in [url] if url else local_urls(settings):
        with closing(Client(address, key)) as client:
            try:
                client.models()
            except NoServerError as error:
                failures.append(error)
                continue
            yield client
            return
    cure = "" if url else ". Start one with `stoker serve`, or give its --url."
    raise NoServerError(f"{str(failures[0]).rstrip('.')}{cure}")


@contextmanager
def connect(
    model: str | None, url: str | None, key: str | None, *, pulls: bool
) -> Iterator[tuple[Client, str]]:
    """Yields a client, and the name by which its server knows the model."""
    with ExitStack() as stack:
        client = None
        with suppress(*() if url else (NoServerError,)):
            client = stack.enter_context(running_server(url, key))
        if not (client and (url or client.serves(model))):
            client, model = _provide(stack, client, model, key, pulls=pulls)
        if not (chosen := model or next(iter(client.language_models()), None)):
            raise StokerError(_no_language_model(client))
        yield client, chosen


def _no_language_model(client: Client) -> str:
    if any(model["task"] == "transcription" for model in client.models()):
        return (
            "A speech-to-text model cannot chat. Serve it with `stoker serve`, and send recordings "
            "to POST /v1/audio/transcriptions."
        )
    return "The server has no language model. Name one: stoker chat MODEL."


def local_urls(settings: Settings) -> list[str]:
    """With no port set, a server that has taken Ollama's place is found too."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    ports = [settings.port, *([] if "port" in settings.model_fields_set else [OLLAMAS_PORT])]
    return [f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}" for port in ports]


def _own_key(settings: Settings, *, as_admin: bool = False) -> str | None:
    keys = [*(settings.admin_key if as_admin else ()), *listed_keys(settings)]
    return next(iter(keys), None)


def _provide(
    stack: ExitStack, running: Client | None, model: str | None, key: str | None, *, pulls: bool
) -> tuple[Client, str | None]:
    """Fetches the model. Unless the running server then has it, starts a server for it."""
    names = list(fetch_models(model, pulls=pulls))
    if running and model and running.serves(model):
        return running, model
    key = key or _own_key(Settings.load())
    client = stack.enter_context(own_server(names, key, alone=bool(model)))
    is_preset = names != [model]
    return client, model if is_preset else None


def fetch_models(model: str | None, *, pulls: bool) -> dict[str, ModelSource]:
    """What a server has to be given to serve `model`, or its default one, by name."""
    from stoker.catalog import find_model
    from stoker.cli.configs import Configurer
    from stoker.cli.pull import download

    settings = Settings.load()
    configurer = Configurer(settings)
    preset = configurer.file.presets.get(model or "")
    names = [preset.model if preset else model] if model else settings.models
    if not (names or settings.all_models or settings.models_folder(by_default=True)):
        names = [DEFAULT_MODEL]
    # Downloaded here, so that the bars have the terminal to themselves.
    configure_logging("info" if Console(stderr=True).is_terminal else "warning")
    if pulls:
        return {name: download(name, settings) for name in names}
    store, check = settings.model_store, configurer.preflight
    return {name: find_model(name, store=store, check=check) for name in names}


@contextmanager
def own_server(
    names: list[str], key: str | None, *, alone: bool, **settings: Any
) -> Iterator[Client]:
    """`alone` leaves out the user's other models, which would hide these or fail to be found."""
    own: Json = {"api_key": [key] if key else [], "tls_cert": None, "tls_key": None}
    own |= {"manage_models": False, "admin_key": []}
    if alone:
        own |= {"models_dir": None, "all_models": False, "alias": []}
    with ExitStack() as stack:
        with Console(stderr=True).status(Text(f"Loading {', '.join(names) or 'a model'}")):
            url = stack.enter_context(serve(*names, **own | settings))
        yield stack.enter_context(closing(Client(url, key)))
