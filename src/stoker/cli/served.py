"""The models that a server offers, as they are on disk now."""

import threading
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from stoker.backends import backend_for
from stoker.catalog import find_model, id_of, ollama
from stoker.catalog.folders import local_id
from stoker.catalog.hub_names import is_on_hub
from stoker.catalog.listing import Listing, inspected, list_folder, list_hub_cache, list_ollama
from stoker.catalog.ollama_names import parse_registry_name
from stoker.cli.configs import Configurer
from stoker.cli.remove import plan_removal
from stoker.cli.settings import DEFAULT_EMBEDDING_MODEL, DEFAULT_MODEL, Settings
from stoker.core.downloads import ReportProgress
from stoker.core.errors import ModelError, NoSuchModelError, SettingsError
from stoker.core.models import ModelSource
from stoker.core.names import OLLAMA_PREFIX, meant
from stoker.runtime.registry import Companion


class ServedModels:
    def __init__(self, settings: Settings, configurer: Configurer) -> None:
        """Downloads the models that were named and are not yet here."""
        self._settings = settings
        self._configurer = configurer
        self._store = settings.model_store
        self._verdicts: dict[str, tuple[ModelSource, ModelError | None]] = {}
        self.folder = settings.models_folder(by_default=settings.all_models or not settings.models)
        self.has_others = bool(self.folder or settings.all_models)
        self.by_default = not (settings.models or self.has_others)
        names = [DEFAULT_MODEL] if self.by_default else settings.models
        self.named = self._find_all(names)
        self._local = _local_paths(settings.models, self.named)

    def listing(self) -> Listing:
        named = dict(self.named)  # A download may add to it meanwhile.
        found = {name: now for name, each in named.items() if (now := self._anew(name, each))}
        for name, each in (list_folder(self.folder) if self.folder else {}).items():
            found.setdefault(name, each)
        if self._settings.all_models:
            taken = set(map(_identity, found.values()))
            for name, each in (list_hub_cache() | list_ollama(self._store)).items():
                if name not in found and _identity(each) not in taken:
                    found[name] = self._if_servable(each)
        return found

    def find_companion(self) -> Companion:
        """Adds the default embedding model, or the reason that it cannot be had, in due course."""
        from stoker.catalog.hub import is_here

        name, done = DEFAULT_EMBEDDING_MODEL, Future[None]()
        done.set_running_or_notify_cancel()

        def find() -> None:
            try:
                self.named[name] = find_model(name, background=True)
            except ModelError as error:
                self.named[name] = error
            finally:
                done.set_result(None)

        if is_here(name):
            find()
        else:
            threading.Thread(target=find, daemon=True).start()
        return Companion(name, done)

    def pull(self, name: str, report: ReportProgress) -> None:
        """As to Ollama, `team/model` is in its registry, unless it is served from the hub."""
        from stoker.catalog import pulling

        in_registry = not is_on_hub(name) and parse_registry_name(OLLAMA_PREFIX + name)
        if in_registry and not self._is_from_hub(name):
            name = str(in_registry)
        check = self._configurer.preflight
        source = pulling.pull(name, store=self._store, report=report, check=check)
        if _identity(source) not in map(_identity, self.listing().values()):
            model_id = str(parse_registry_name(name) or source.id)
            self.named[model_id] = replace(source, id=model_id)

    def remove(self, name: str) -> None:
        plan_removal(name, self._settings).run()

    def _is_from_hub(self, name: str) -> bool:
        listing = self.listing() if "/" in name else {}
        found = listing.get(meant(name, listing) or "")
        return isinstance(found, ModelSource) and not found.modelfile

    def _anew(self, name: str, found: ModelSource | ModelError) -> ModelSource | ModelError | None:
        """None for a download that has been deleted. One from the hub may only gain a projector."""
        if name in self._local:
            return inspected(self._local[name], name, "local")
        if isinstance(found, ModelError):
            return found
        if not found.modelfile:
            if found.owner != "local" and not found.path.exists():
                return None
            return inspected(found.path, found.id, found.owner) if found.format == "gguf" else found
        try:
            return ollama.find(name, self._store)
        except ModelError as error:
            return None if isinstance(error, NoSuchModelError) else error

    def _if_servable(self, found: ModelSource | ModelError) -> ModelSource | ModelError:
        """Other tools keep all kinds of models in the hub's cache."""
        if isinstance(found, ModelError) or found.adapter:
            return found
        checked, refusal = self._verdicts.get(found.id, (None, None))
        if checked != found:
            try:
                backend_for(found, self._configurer.load_options(found))
                refusal = None
            except ModelError as error:
                refusal = error
            self._verdicts[found.id] = found, refusal
        return refusal or found

    def _find_all(self, names: list[str]) -> Listing:
        """A mistyped name stops the start."""
        found: Listing = {}
        for name in dict.fromkeys(names):
            each: ModelSource | ModelError
            try:
                each = find_model(name, store=self._store, check=self._configurer.preflight)
            except NoSuchModelError:
                raise
            except ModelError as error:
                each = error
            model_id = id_of(name)
            if model_id in found:
                raise SettingsError(f"Two models would both be called {model_id!r}. Rename one.")
            found[model_id] = each
        return found


def _identity(found: ModelSource | ModelError) -> object:
    """The same for one model under two spellings of its name."""
    if isinstance(found, ModelError):
        return found
    return found.modelfile.manifest if found.modelfile else found.path


def _local_paths(names: list[str], named: Listing) -> dict[str, Path]:
    paths = (Path(name).expanduser() for name in names)
    local = {local_id(path): path for path in paths if path.exists()}
    return {name: path for name, path in local.items() if not _is_plugin(named[name])}


def _is_plugin(found: ModelSource | ModelError) -> bool:
    """One may write into its own folder, which must not count as a new version of it."""
    return isinstance(found, ModelSource) and found.format == "plugin"
