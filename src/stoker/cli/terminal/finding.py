"""Which server to chat with: the one named, the one running here, or a new one."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from rich.console import Console
from rich.text import Text

from stoker.cli.api_keys import listed_keys
from stoker.cli.settings import DEFAULT_MODEL, Settings
from stoker.cli.terminal.client import ChatClient, NoServerError
from stoker.core.errors import StokerError
from stoker.core.logs import configure_logging
from stoker.core.requests import Json
from stoker.launcher import serve


@contextmanager
def connect(
    model: str | None, url: str | None, key: str | None
) -> Iterator[tuple[ChatClient, str]]:
    """Yields a client, and the name by which its server knows the model."""
    settings = Settings.load()
    key = key or next(iter(listed_keys(settings)), None)
    with ExitStack() as stack:
        client = stack.enter_context(closing(ChatClient(url or _local_url(settings), key)))
        if not url and not _serves(client, model):
            url = _start(stack, model, key, settings)
            client, model = stack.enter_context(closing(ChatClient(url, key))), None
        offered = client.language_models()
        if not (model or offered):
            raise StokerError("The server has no language model. Name one: stoker chat MODEL.")
        yield client, model or offered[0]


def _local_url(settings: Settings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    return f"http://[{host}]:{settings.port}" if ":" in host else f"http://{host}:{settings.port}"


def _serves(client: ChatClient, model: str | None) -> bool:
    with suppress(NoServerError):
        language_models = client.language_models()
        return model in client.names() if model else bool(language_models)
    return False


def _start(stack: ExitStack, model: str | None, key: str | None, settings: Settings) -> str:
    from stoker.catalog import find_model
    from stoker.cli.pool import preflight

    console = Console(stderr=True)
    names = [model] if model else settings.models
    if not names and not settings.models_folder(by_default=True):
        names = [DEFAULT_MODEL]
    # Downloaded here, so that the bars have the terminal to themselves.
    configure_logging("info" if console.is_terminal else "warning")
    for name in names:
        find_model(name, check=preflight(settings))
    own: Json = {"api_key": [key] if key else [], "tls_cert": None, "tls_key": None}
    if model:  # Settings for other models would hide this one, or fail for want of them.
        own |= {"models_dir": None, "alias": []}
    with console.status(Text(f"Loading {', '.join(names) or 'a model'}")):
        return stack.enter_context(serve(*names, **own))
