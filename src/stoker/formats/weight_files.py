"""Which of a folder's files hold its weights, by transformers' rules."""

import logging
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from pydantic import Field

from stoker.core.errors import ModelError
from stoker.formats.documents import JsonDocument, Name
from stoker.formats.files import require_file

log = logging.getLogger(__name__)

INDEX = "model.safetensors.index.json"
_NOT_SHARDS = ("adapter_model", "consolidated")


class _Index(JsonDocument):
    weight_map: dict[str, Name] = Field(min_length=1)


def safetensors_files(folder: Path) -> list[Path]:
    return _whole_or_sharded(folder / "model.safetensors")


def pickle_files(folder: Path) -> list[Path]:
    return _whole_or_sharded(folder / "pytorch_model.bin")


def has_safetensors(folder: Path) -> bool:
    """An index alone does not count, since downloads that take only `*.json` leave one."""
    return bool(model_safetensors([path.name for path in folder.glob("*.safetensors*")]))


def model_safetensors(names: Collection[str]) -> list[str]:
    """Those of a folder's files that may hold its weights. An index can name any."""
    return [
        name
        for name in names
        if name.endswith(".safetensors")
        and "/" not in name
        and (name.startswith("model") or (INDEX in names and not name.startswith(_NOT_SHARDS)))
    ]


def _whole_or_sharded(whole: Path) -> list[Path]:
    """The whole file overrides an index, which is then left from an earlier save."""
    index = whole.with_name(f"{whole.name}.index.json")
    if os.path.lexists(whole) or not index.exists():
        return [require_file(whole)]
    shards = [whole.parent / name for name in sorted(set(_Index.read(index).weight_map.values()))]
    present = set(whole.parent.glob(f"{whole.stem}-*{whole.suffix}"))
    if present and present.isdisjoint(shards) and not os.path.lexists(shards[0]):
        raise ModelError(
            f"{index} names {shards[0].name}, but the folder holds {min(present).name}. The index "
            "belongs to other weights: save the model again."
        )
    return [require_file(shard) for shard in shards]


def adapter_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("adapter_model.*"))


def refuse_adapter(folder: Path) -> None:
    """Nothing in the files tells whether the weights beside an adapter include it already."""
    for adapter in adapter_files(folder):
        raise ModelError(
            f"{adapter} is an adapter, and the weights beside it may include it already. Move the "
            "adapter's files to a folder of their own, and serve either folder."
        )


def mention_unused_files(folder: Path, used: Collection[Path]) -> None:
    found = (*folder.glob("*.safetensors"), *folder.glob("*/adapter_model.*"))
    if unused := [str(path.relative_to(folder)) for path in found if path not in used]:
        log.warning("These files in %s are not used: %s.", folder, some(unused))
    if (folder / "adapter_config.json").exists() and not adapter_files(folder):
        log.warning(
            "%s describes an adapter that is not applied. The weights are served as they are.",
            folder / "adapter_config.json",
        )


def some(names: Iterable[str]) -> str:
    """A list that may be long, for a message."""
    ordered = sorted(names)
    return ", ".join(ordered[:3]) + (f" and {len(ordered) - 3} more" if len(ordered) > 3 else "")
