"""Models from the Hugging Face hub, kept in its usual cache so that other tools share them."""

import logging
import os
from fnmatch import fnmatch
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # Read once, as the library is imported.

import httpx2
import huggingface_hub as hub
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, OfflineModeIsEnabled

from stoker.core.errors import ModelError
from stoker.core.files import safetensors_files

log = logging.getLogger(__name__)

_DESCRIPTIONS = ("*.json", "*.jinja", "additional_chat_templates/*.jinja")
_WEIGHTS = ("model*.safetensors",)


def fetch(repository: str) -> Path:
    """A model that is already here is used as it is, with no request to the hub."""
    if folder := _downloaded(repository):
        return folder
    try:
        return _download(repository)
    except (OSError, httpx2.HTTPError, RuntimeError, ValueError) as error:
        raise ModelError(f"Cannot download {repository}: {_explain(error)}") from None


def _downloaded(repository: str) -> Path | None:
    config = hub.try_to_load_from_cache(repository, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    needed = [folder / "tokenizer.json", *safetensors_files(folder)]
    return folder if all(path.exists() for path in needed) else None


def _download(repository: str) -> Path:
    files = hub.list_repo_files(repository)
    weights = _matching(files, _WEIGHTS)
    if not weights:
        raise ModelError(f"{repository} holds no model.safetensors, so Stoker cannot serve it.")
    log.info("Downloading %s", repository)
    # The weights come last, so that their presence shows that the download was completed.
    for names in (_matching(files, _DESCRIPTIONS), weights):
        folder = hub.snapshot_download(repository, allow_patterns=names)
    return Path(folder)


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
