"""A researcher's own model, found through an entry point. PyTorch is used only if it imports it."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from stoker.backends.sequential.assembly import assemble
from stoker.backends.sequential.probe import PROBE_TOKENS, Probe
from stoker.backends.sequential.runner import Feed, ModelRunner, recomputing, token_by_token
from stoker.backends.sequential.state import State, to_array
from stoker.core.backend import Backend, Logits
from stoker.core.errors import ModelError, StokerError
from stoker.core.models import LoadOptions
from stoker.formats.files import fingerprint_files, read_json
from stoker.plugin import Stateful, Stateless

log = logging.getLogger(__name__)

_GROUP = "stoker.models"
_TOLERANCE = 0.05
"""Wide enough for 16-bit arithmetic, since a plug-in does not say which it uses."""


def load_plugin(folder: Path, options: LoadOptions) -> Backend:
    entry = _find(folder)
    if options.mlock:
        log.warning("mlock has no effect on a plug-in.")
    log.info("It runs through the plug-in %s, which chooses its own precision.", entry.value)
    resident = _resident_bytes()
    with _blamed(entry):
        model = _checked(entry.load()(folder, options.device or "cpu"))
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(options.threads)
        runner, probe = _stateful(model) if isinstance(model, Stateful) else _stateless(model)
        return assemble(
            runner,
            probe,
            options,
            model_context=model.context,
            weight_bytes=max(_resident_bytes() - resident, 0),
            identity=_identity(entry, folder, options) if isinstance(model, Stateful) else None,
        )


def _find(folder: Path) -> EntryPoint:
    name = read_json(folder / "config.json").get("stoker_plugin")
    installed = entry_points(group=_GROUP)
    matches = [entry for entry in installed if entry.name == name]
    if not matches:
        raise ModelError(
            f"{folder / 'config.json'} names the plug-in {name!r}, which is not installed. Install "
            f"the package that offers it in the entry-point group {_GROUP}, in the same "
            f"environment as Stoker. Installed: {', '.join(sorted(installed.names)) or 'none'}."
        )
    if len(targets := {entry.value for entry in matches}) > 1:
        raise ModelError(
            f"Several packages offer the plug-in {name!r}: {', '.join(sorted(targets))}. "
            "Uninstall all but one."
        )
    return matches[0]


@contextmanager
def _blamed(entry: EntryPoint) -> Iterator[None]:
    try:
        yield
    except StokerError:
        raise
    except Exception as error:
        log.debug("The plug-in failed.", exc_info=True)
        raise ModelError(
            f"The plug-in {entry.name!r} ({entry.value}) failed: {type(error).__name__}: {error} "
            "(--log-level debug shows where.)"
        ) from error


def _checked(model: object) -> Stateful | Stateless:
    if not isinstance(model, Stateful | Stateless):
        raise ModelError(
            f"The plug-in returned a {type(model).__name__}. It must return a "
            "stoker.plugin.Stateful or a stoker.plugin.Stateless."
        )
    if not isinstance(model.context, int) or model.context < PROBE_TOKENS:
        raise ModelError(
            f"The plug-in's context is {model.context!r}. It must be a whole number of tokens, "
            f"at least {PROBE_TOKENS}."
        )
    return model


def _stateless(model: Stateless) -> tuple[ModelRunner, Probe]:
    def forward(tokens: list[int], rows: int) -> Logits:
        with _no_gradients():
            return _logits(model.forward(tokens, rows), rows)

    runner = recomputing(forward)
    return runner, Probe(runner.step, _TOLERANCE)


def _stateful(model: Stateful) -> tuple[ModelRunner, Probe]:
    def step(feed: Feed) -> tuple[Logits, State]:
        rows = max(feed.rows, 1)  # So that `hidden[-rows:]` means what it seems to.
        with _no_gradients():
            result: object = model.step(list(feed.tokens), feed.state, rows)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ModelError("The plug-in's step must return a pair: (logits, state).")
        return _logits(result[0], rows), result[1]

    probe = Probe(step, _TOLERANCE)
    if not probe.keeps_state(step):
        raise ModelError(
            "The plug-in gives other logits token by token than for the same tokens at once, or "
            "fails to. All that it remembers must be in the state that it returns, and none in "
            "the module. (--log-level debug shows any exception.)"
        )
    if probe.takes_chunks(step):
        return ModelRunner(step), probe
    log.warning(
        "The plug-in is wrong when given several tokens on top of a state, so it is given one at "
        "a time. That makes prompts slow."
    )
    return ModelRunner(token_by_token(step), takes_chunks=False), probe


def _logits(value: Any, rows: int) -> Logits:
    shape = tuple(np.shape(value))
    if len(shape) != 2 or shape[0] < rows:
        raise ModelError(
            f"The plug-in returned logits of shape {shape}. They must be (tokens, vocabulary), "
            f"with no batch dimension and at least the {rows} rows that were asked for."
        )
    return to_array(value[-rows:]).astype(np.float32)


def _no_gradients() -> AbstractContextManager[Any]:
    torch = sys.modules.get("torch")
    return torch.no_grad() if torch else nullcontext()


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _identity(entry: EntryPoint, folder: Path, options: LoadOptions) -> object:
    """A researcher edits code without raising its version, so the sources count too."""
    package = sys.modules[entry.module.partition(".")[0]]
    sources = [
        path for root in getattr(package, "__path__", ()) for path in Path(root).rglob("*.py")
    ]
    files = [*folder.iterdir(), *(sources or [Path(package.__file__ or "")])]
    version = entry.dist and entry.dist.version
    return entry.value, version, options.device, fingerprint_files(filter(Path.is_file, files))
