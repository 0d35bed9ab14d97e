"""Which server does a job, and under which names it knows the job's models."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from stoker.catalog import id_of
from stoker.cli.batch.api import BatchApi, NotFoundError
from stoker.cli.batch.task import ModelIds
from stoker.cli.batch.work_folder import WorkFolder
from stoker.cli.settings import Settings
from stoker.cli.terminal.client import Client, NoServerError
from stoker.cli.terminal.finding import fetch_models, own_server, running_server
from stoker.core.errors import ModelError, StokerError
from stoker.core.models import ModelSource
from stoker.core.requests import Json


class Server:
    def __init__(self, client: Client, names: list[str], *, is_own: bool) -> None:
        """Raises unless it has one of the models. A line that asks for another fails alone."""
        self.api = BatchApi(client, is_own=is_own)
        if not names:
            self.ids: ModelIds = {None: _default_model(client)}
            return
        self.ids = {name: found for name in names if (found := _id(self.api, name, is_own))}
        if not self.ids:
            served = ", ".join(each["id"] for each in client.models()) or "none"
            raise StokerError(
                f"The server at {client.url} does not serve {names[0]}. Give --model with one of "
                f"its own ({served}), or leave --url out to have a server started for this one."
            )

    def versions(self) -> Json:
        """Each model's id, with the time at which its files last changed."""
        return {each: self.api.model(each)["created"] for each in self.ids.values()}


class ServerChoice:
    def __init__(
        self,
        folder: WorkFolder,
        names: list[str],
        note: Callable[[str], None],
        require: Callable[[Json], None],
    ) -> None:
        """`require` raises if what it is given differs from what the job began with."""
        self._folder = folder
        self._names = names
        self._note = note
        self._require = require

    @contextmanager
    def connect(self, url: str | None, key: str | None) -> Iterator[Server]:
        """A batch that is under way is finished where it is."""
        pending = self._folder.ledger.pending
        with ExitStack() as stack:
            if pending and not pending.is_stale and pending.url is None:
                if url:
                    self._note("--url is not used: the job goes on in its own server, as it began.")
                server = self._start(stack, self._fetch())
            elif pending and not pending.is_stale and not url:
                server = self._rejoin(stack, pending.url, key)
            else:
                server = self._choose(stack, url, key)
            if key and not server.api.url:
                self._note("--api-key is not used: the job's own server has a key of its own.")
            self._leave_other_server(server)
            yield server

    def _rejoin(self, stack: ExitStack, url: str | None, key: str | None) -> Server:
        try:
            client = stack.enter_context(running_server(url, key))
        except NoServerError:
            raise StokerError(
                f"The job's latest results are on the server at {url}, which does not answer. "
                "Start it again, or give --url. On another server, they are computed again."
            ) from None
        return Server(client, self._names, is_own=False)

    def _choose(self, stack: ExitStack, url: str | None, key: str | None) -> Server:
        try:
            client = stack.enter_context(running_server(url, key))
        except NoServerError:
            if url:
                raise
            return self._start(stack, self._fetch())
        api = BatchApi(client, is_own=False)
        lacking = [name for name in self._names if not _id(api, name, False)]
        if url or (not lacking if self._names else client.language_models()):
            return Server(client, self._names, is_own=False)
        if len(lacking) < len(self._names) and not any(map(_is_available, lacking)):
            return Server(client, self._names, is_own=False)
        sources, model = self._fetch(), next(iter(lacking), "a language model")
        self._note(f"The server at {client.url} lacks {model}, so the job starts its own.")
        return self._start(stack, sources)

    def _fetch(self) -> dict[str, ModelSource]:
        if not self._names:
            return fetch_models(None, pulls=False)
        sources: dict[str, ModelSource] = {}
        errors = []
        for name in self._names:
            try:
                sources |= fetch_models(name, pulls=False)
            except ModelError as error:
                errors.append(error)
        if not sources:
            raise StokerError(f"{errors[0]} --model chooses the model for every line.")
        return sources

    def _start(self, stack: ExitStack, sources: dict[str, ModelSource]) -> Server:
        """Its store is the job's, so no other server takes up what is unfinished there."""
        # Checked first, as the server goes on with its batch as soon as it starts.
        files = {str(each.path.resolve()): each.created for each in sources.values()}
        self._require({"the model's files": files})
        store, pulled = self._folder.store, Settings.load().model_store
        store.mkdir(exist_ok=True)
        with suppress(OSError):  # Models from Ollama's registry are kept in the data folder.
            (store / pulled.name).symlink_to(pulled, target_is_directory=True)
        private = {"data_dir": store, "store_url": None, "api_key_file": None, "grace_seconds": 0}
        starting = own_server([*sources], self._folder.key(), alone=bool(self._names), **private)
        return Server(stack.enter_context(starting), self._names, is_own=True)

    def _leave_other_server(self, server: Server) -> None:
        ledger = self._folder.ledger
        if server.api.url:
            shutil.rmtree(self._folder.store, ignore_errors=True)
        if not (pending := ledger.pending) or pending.url == server.api.url:
            return
        if server.api.url and server.api.find(pending.tag):  # It has only changed its address.
            ledger.pending = pending._replace(url=server.api.url)
            return
        if pending.url:
            self._note(f"A batch of an earlier run is left on {pending.url}, and is not used.")
        ledger.pending = None


def _id(api: BatchApi, name: str, is_own: bool) -> str | None:
    """Only a server that was given a path is sure to mean that path by the folder's name."""
    for spelling in (name, id_of(name)) if is_own else (name,):
        with suppress(NotFoundError):
            return str(api.model(spelling)["id"])
    return None


def _default_model(client: Client) -> str:
    if not (models := client.language_models()):
        raise StokerError("The server has no language model. Name one with --model.")
    return models[0]


def _is_available(name: str) -> bool:
    with suppress(ModelError):
        return bool(fetch_models(name, pulls=False))
    return False
