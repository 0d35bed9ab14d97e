"""Which `mmproj` file on disk belongs to a GGUF model.

No key links the two, and a projector of the right shape gives nonsense if it was trained with
another model. So headers rule files out, and names choose among the rest.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from stoker.catalog.gguf_names import (
    QUANTISATION,
    by_preference,
    is_gguf_model,
    is_projector,
    kinship,
    subject,
)
from stoker.core.errors import ModelError
from stoker.core.models import ModelSource
from stoker.formats import mmproj
from stoker.formats.gguf import read_gguf

log = logging.getLogger(__name__)

_MOST_LINKS = 4
_CURE = "For images, give each model and its mmproj file a folder, or name that with --mmproj."


@dataclass(frozen=True, slots=True)
class _Header:
    embeddings: mmproj.Embeddings
    title: object
    """`general.name`. The converter gives a model and its projector the same."""


class _Claim(NamedTuple):
    """The signs that a projector is a model's, the surest first."""

    namesake: bool
    same_title: bool
    kinship: int


def takes_projector(source: ModelSource) -> bool:
    return source.format == "gguf" and source.task == "generation" and not source.adapter


def with_projector(source: ModelSource, projector: Path | None) -> ModelSource:
    """In place of any that it has. One that cannot be read is reported when the model loads."""
    if not projector:
        return source
    size = source.size - _own_size(source, source.projector) + _own_size(source, projector)
    return replace(source, projector=projector, size=size)


def find_projector(source: ModelSource) -> Path | None:
    """Beside a GGUF model, or else beside what it links to. It may be one that cannot be used."""
    if not takes_projector(source) or source.projector == source.path:
        return None
    model = source.path
    with suppress(OSError):
        for _ in range(_MOST_LINKS):
            if (found := _beside(model)) or not model.is_symlink():
                return found
            model = (target := model.parent / model.readlink()).parent.resolve() / target.name
    return None


def _beside(model: Path) -> Path | None:
    folders = _folders(model)
    near = (path.as_posix() for each in folders for path in _files(each) if is_projector(path.name))
    projectors = [Path(each) for each in by_preference(near, model.name)]
    if not projectors:
        return None
    others = [each for each in _models_in(folders) if subject(each.name) != subject(model.name)]
    if fitting := [each for each in projectors if _fits(each, model)]:
        return _choose(model, fitting, others)
    return next((each for each in projectors if _is_meant(each, model, alone=not others)), None)


def _choose(model: Path, fitting: list[Path], others: list[Path]) -> Path | None:
    """The projector on which it has the best claim, unless that is in doubt."""

    def rivals(projector: Path) -> list[_Claim]:
        return [_claim(each, projector) for each in others if _fits(projector, each)]

    claims = {each: _claim(model, each) for each in fitting}
    free = [each for each, own in claims.items() if all(own >= rival for rival in rivals(each))]
    if not free:
        return None
    claim = claims[best := max(free, key=claims.__getitem__)]
    subjects = {subject(each.name) for each in free if claims[each] == claim}
    if len(subjects) > 1 or claim in rivals(best):
        _warn_once(f"{best} is not paired with {model.name}, as it may be another model's. {_CURE}")
        return None
    if claim.kinship < 0 and not claim.same_title:
        _warn_once(f"{model} takes {best.name}, which fits it but is named for another model.")
    return best


def _claim(model: Path, projector: Path) -> _Claim:
    ours, theirs = _header(model), _header(projector)
    same_title = bool(ours and theirs and ours.title and ours.title == theirs.title)
    return _Claim(_is_namesake(projector, model), same_title, kinship(projector.name, model.name))


def _is_namesake(projector: Path, model: Path) -> bool:
    return bool(words := subject(projector.name)) and words == subject(model.name)


def _fits(projector: Path, model: Path) -> bool:
    ours, theirs = _header(model), _header(projector)
    return bool(ours and theirs and ours.embeddings == theirs.embeddings)


def _is_meant(projector: Path, model: Path, *, alone: bool) -> bool:
    """For one that does not fit: whether the user should hear why."""
    if subject(projector.name):
        return _is_namesake(projector, model)
    ours, theirs = _header(model), _header(projector)
    if not (ours and theirs):
        return alone
    is_implemented = theirs.embeddings.projector_type in mmproj.LAST_MATRICES
    return alone and not is_implemented and ours.embeddings.width == theirs.embeddings.width


def _folders(model: Path) -> list[Path]:
    """Its own, and those above it that belong to the same repository."""
    for depth, folder in enumerate(model.parents):
        if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--"):
            return list(model.parents[: depth + 1])
    return list(model.parents[: 2 if QUANTISATION.search(model.parent.name) else 1])


def _models_in(folders: list[Path]) -> Iterator[Path]:
    below = (each for each in _files(folders[-1]) if QUANTISATION.search(each.name))
    for folder in {*folders, *below}:
        yield from (path for path in _files(folder) if is_gguf_model(path.name))


def _files(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [path for path in folder.iterdir() if not path.name.startswith(".")]
    return []


def _header(path: Path) -> _Header | None:
    with suppress(OSError):
        status = path.stat()
        return _read_header(path, (status.st_size, status.st_mtime_ns))
    return None


@lru_cache(maxsize=1024)
def _read_header(path: Path, _version: object) -> _Header | None:
    with suppress(ModelError):
        if is_projector(path.name):
            embeddings = mmproj.given_by(file := read_gguf(path))
        else:
            embeddings = mmproj.taken_by(file := mmproj.read_language_model(path))
        return _Header(embeddings, file.metadata.get("general.name"))
    return None


def _own_size(source: ModelSource, projector: Path | None) -> int:
    with suppress(OSError):
        return projector.stat().st_size if projector and projector != source.path else 0
    return 0


@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    """A folder is listed again and again."""
    log.warning("%s", message)
