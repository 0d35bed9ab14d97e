"""Models from the Hugging Face hub, kept in its usual cache so that other tools share them."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # Read once, as the library is imported.

import httpx2
import huggingface_hub as hub
from huggingface_hub.constants import HF_HUB_CACHE
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, OfflineModeIsEnabled

from stoker.catalog.folders import gguf_stem, inspect, is_gguf_model
from stoker.core.errors import ModelError, NoSuchModelError

log = logging.getLogger(__name__)

_DESCRIPTIONS = ("*.json", "*.jinja", "*.py", "additional_chat_templates/*.jinja")
_WEIGHTS = (("openvino_model.*",), ("model*.safetensors",), ("pytorch_model*.bin",))
"""In order of preference. Only the first kind that a repository has is downloaded."""
_QUANTISATION = re.compile(r"(?:UD-)?(?:[IT]?Q\d\w*|B?F16|F32|MXFP4\w*)$", re.IGNORECASE)


def fetch(repository: str, variant: str | None = None) -> Path:
    """A model that is already here is used as it is, with no request to the hub."""
    if path := _downloaded(repository, variant):
        return path
    try:
        return _download(repository, variant)
    except (OSError, httpx2.HTTPError, RuntimeError, ValueError) as error:
        raise NoSuchModelError(f"Cannot download {repository}: {_explain(error)}") from None


def cached() -> Iterator[tuple[str, Path]]:
    """The name and path of all in the hub's cache that may be a model."""
    for folder in sorted(Path(HF_HUB_CACHE).glob("models--*--*")):
        repository = folder.name.removeprefix("models--").replace("--", "/", 1)
        if snapshot := _snapshot(repository):
            ggufs = _ggufs(_files_in(snapshot))
            yield from (
                (f"{repository}:{name}", snapshot / parts[0]) for name, parts in ggufs.items()
            )
            if not ggufs:
                yield repository, snapshot


def _snapshot(repository: str) -> Path | None:
    folder = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    with suppress(OSError):
        return folder / "snapshots" / (folder / "refs" / "main").read_text().strip()
    return None


def _files_in(snapshot: Path) -> list[str]:
    return [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()]


def _downloaded(repository: str, variant: str | None) -> Path | None:
    if (path := _snapshot(repository)) is None:
        return None
    with suppress(ModelError):
        if variant:
            path /= _gguf_parts(repository, _files_in(path), variant)[0]
        inspect(path, model_id=repository, owner="")
        return path
    return None


def _download(repository: str, variant: str | None) -> Path:
    files = hub.list_repo_files(repository)
    weights = next(filter(None, (_matching(files, patterns) for patterns in _WEIGHTS)), None)
    # The weights come last, so that their presence shows that the download was completed.
    if weights and not variant:
        batches, within = [_matching(files, _DESCRIPTIONS), weights], ""
    else:
        batches = [_gguf_parts(repository, files, variant)]
        within = batches[0][0]
    log.info("Downloading %s", repository)
    for names in batches:
        folder = hub.snapshot_download(repository, allow_patterns=names)
    return Path(folder, within)


def _ggufs(files: list[str]) -> dict[str, list[str]]:
    """The parts of each model, under its quantisation or, where that is not unique, its name."""
    models: dict[str, list[str]] = {}
    for file in sorted(filter(is_gguf_model, files)):
        models.setdefault(gguf_stem(file.rpartition("/")[2]), []).append(file)
    labels = {stem: found[0] if (found := _QUANTISATION.search(stem)) else stem for stem in models}
    taken = list(labels.values())
    return {
        labels[stem] if taken.count(labels[stem]) == 1 else stem: models[stem] for stem in models
    }


def _gguf_parts(repository: str, files: list[str], variant: str | None) -> list[str]:
    models = _ggufs(files)
    if not models:
        wanted = "GGUF files" if variant else "safetensors, OpenVINO or GGUF weights"
        raise NoSuchModelError(f"{repository} holds no {wanted}.")
    for label, parts in models.items():
        names = (label.lower(), gguf_stem(parts[0].rpartition("/")[2]).lower())
        if gguf_stem(variant).lower() in names if variant else len(models) == 1:
            return parts
    raise NoSuchModelError(
        f"Name one of the quantisations of {repository}, as in {repository}:{next(iter(models))}. "
        f"It has {', '.join(models)}."
    )


def _matching(files: list[str], patterns: tuple[str, ...]) -> list[str]:
    return [
        file
        for file in files
        if any(
            fnmatch(file, pattern) and file.count("/") == pattern.count("/") for pattern in patterns
        )
    ]


def _explain(error: Exception) -> str:
    match error:
        case GatedRepoError():
            return "it is gated. Accept its licence on huggingface.co, then set HF_TOKEN."
        case HfHubHTTPError() if error.response.status_code in (401, 403, 404):
            return "there is no such model. Check the spelling, or set HF_TOKEN if it is private."
        case OfflineModeIsEnabled():
            return "HF_HUB_OFFLINE is set. Unset it for the first start."
        case OSError(strerror=str(reason), errno=int()) if not isinstance(error, ConnectionError):
            return f"{reason}. Free some space, or set HF_HOME to another folder."
        case _:
            reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            return f"{reason}. Check the connection and run the command again."
