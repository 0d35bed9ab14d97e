"""The tensors of an encoder, or of one of the modules that follow it."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.formats.checkpoint import Checkpoint
from stoker.formats.weight_files import mention_unused_files, some
from stoker.models.encoders.description import BertLike
from stoker.models.encoders.reading import OTHER_FORMATS

log = logging.getLogger(__name__)

Floats = NDArray[np.float32]

_PREFIX = re.compile(r"^(?:bert|roberta|nomic_bert|model)\.")
_SPARE = ("pooler.", "embeddings.position_ids", "embeddings.token_type_ids")
"""transformers saves these with every model, and no embedding depends on them."""
_CURE = "Use the config that belongs to these weights, or save the whole model again."


class Tensors:
    """A folder's safetensors, under the names that the bare model gives them."""

    def __init__(self, folder: Path) -> None:
        self.checkpoint = Checkpoint(folder)
        self._stored = {_bare(name): name for name in self.checkpoint.shapes}
        self._unused = set(self._stored)

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def read(self, name: str, *shape: int | None) -> Floats:
        """None in `shape` stands for any size."""
        self.expect(name, *shape)
        return self.checkpoint.read(self._stored[name]).astype(np.float32, copy=False)

    def read_rows(self, name: str, rows: Sequence[int], *shape: int) -> Floats:
        self.expect(name, *shape)
        return self.checkpoint.read(self._stored[name])[list(rows)].astype(np.float32)

    def expect(self, name: str, *shape: int | None) -> None:
        """Checks a tensor without reading it, and counts it as used."""
        folder = self.checkpoint.folder
        if name not in self._stored:
            raise ModelError(
                f"The weights in {folder} lack {name}, which config.json implies. {_CURE}"
            )
        stored = self._stored[name]
        if not self.checkpoint.holds_floats(stored):
            raise UnsupportedModelError(f"Its safetensors are quantised. {OTHER_FORMATS}")
        found = self.checkpoint.shapes[stored]
        implied = [wanted or size for wanted, size in zip(shape, (*found, 0, 0), strict=False)]
        if list(found) != implied:
            raise ModelError(
                f"The tensor {stored} in {folder} has the shape {list(found)}, but config.json "
                f"implies {implied}. {_CURE}"
            )
        self._unused.discard(name)

    def mention_unused(self) -> None:
        folder = self.checkpoint.folder
        mention_unused_files(folder, self.checkpoint.files)
        if unused := [self._stored[name] for name in self._unused if not name.startswith(_SPARE)]:
            log.warning("The model in %s does not use these weights: %s.", folder, some(unused))


class StoredTensors(Protocol):
    def __contains__(self, name: str) -> bool: ...

    def read(self, name: str, *shape: int) -> Floats: ...

    def expect(self, name: str, *shape: int) -> None:
        """Raises unless it is there, with that shape."""


class BertTensors:
    """They are known to fit their description, and are read by role."""

    def __init__(self, stored: StoredTensors, model: BertLike) -> None:
        self._stored, self._model, self._shapes = stored, model, role_shapes(model)
        fitting = (each for each in model.namings if f"{each['embedding_norm']}.weight" in stored)
        self._naming = next(fitting, model.namings[0])
        for layer, role in roles_of(model):
            self._expect_role(role, layer)

    def weight(self, role: str, layer: int = 0) -> Floats:
        names, shape = self._parts(role, layer)
        return _stacked([self._stored.read(f"{name}.weight", *shape) for name in names])

    def bias(self, role: str, layer: int = 0) -> Floats:
        """Zeros, if the role has none."""
        if role not in self._model.biased:
            return np.zeros(self._shapes[role][0], np.float32)
        names, shape = self._parts(role, layer)
        return _stacked([self._stored.read(f"{name}.bias", shape[0]) for name in names])

    def _expect_role(self, role: str, layer: int) -> None:
        names, shape = self._parts(role, layer)
        for name in names:
            self._stored.expect(f"{name}.weight", *shape)
            if role in self._model.biased:
                self._stored.expect(f"{name}.bias", shape[0])

    def _parts(self, role: str, layer: int) -> tuple[list[str], tuple[int, ...]]:
        """Their names, and the shape of each."""
        names = self._naming[role].replace("{}", str(layer)).split()
        rows, *rest = self._shapes[role]
        return names, (rows // len(names), *rest)


def roles_of(model: BertLike) -> Iterator[tuple[int, str]]:
    """Each with its layer. Those outside the layers count as the first's."""
    for layer in range(len(model.layers)):
        for role, names in model.namings[0].items():
            is_absent = model.pre_norm and (layer, role) == (0, "attention_norm")
            if not is_absent and (layer == 0 or "{}" in names):
                yield layer, role


def role_shapes(model: BertLike) -> dict[str, tuple[int, ...]]:
    width = model.width
    norms = ("embedding_norm", "attention_norm", "mlp_norm", "final_norm")
    return {
        "words": (model.vocabulary, width),
        "positions": ((model.first_position or 0) + model.context, width),
        "types": (model.token_types, width),
        "qkv_proj": (3 * width, width),
        "o_proj": (width, width),
        "up_proj": (model.mlp_width * (2 if model.gated else 1), width),
        "down_proj": (width, model.mlp_width),
        **dict.fromkeys(norms, (width,)),
    }


def _stacked(parts: list[Floats]) -> Floats:
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _bare(name: str) -> str:
    name = _PREFIX.sub("", name)
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("Norm.beta", "Norm.bias")
