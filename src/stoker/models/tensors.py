"""A decoder's weights, checked against its architecture and offered under its own names."""

import logging
import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.formats.checkpoint import Checkpoint
from stoker.formats.files import read_json
from stoker.formats.gguf_data import dequantise
from stoker.formats.quantised import MXFP4, Dequantiser
from stoker.formats.weight_files import mention_unused_files
from stoker.models.architectures import describe, text_config
from stoker.models.layers import Architecture
from stoker.models.tensor_homes import Home, fused_with, homes_in, our_name
from stoker.models.tensor_shapes import EMBEDDING, HEAD, Shape, is_matrix, tensor_shapes
from stoker.models.vision.families import FAMILIES as VISION_FAMILIES

log = logging.getLogger(__name__)

_TIED = (f"{EMBEDDING}.weight", f"{HEAD}.weight")
_COMPUTED = "rotary_emb.inv_freq"
"""Old checkpoints store this, though it follows from the config."""


class DecoderTensors(ABC):
    """Weights that are known to be just what their architecture implies.

    Projections and experts that are stored together are offered one by one.
    """

    origin: Path
    """The model's folder, or its first file."""
    fingerprint: str
    """Differs whenever the files do, or the tensors that the architecture takes from them."""

    def __init__(self, architecture: Architecture, described_by: str, cure: str) -> None:
        """The last two are for errors, where the weights do not fit the architecture."""
        self.shapes: dict[str, Shape] = {}
        self.types: dict[str, str] = {}
        """By ggml's names, such as BF16 or Q4_K, or else by safetensors'."""
        self._model = architecture
        self._homes: dict[str, Home] = {}
        self._expected = dict(tensor_shapes(architecture))
        self._described_by, self._cure = described_by, cure

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    @property
    def matrices(self) -> list[str]:
        return [name for name in self.shapes if is_matrix(name.removesuffix(".weight"))]

    def read(self, name: str, rows: slice = slice(None)) -> NDArray[np.floating[Any]]:
        """Floats come in the type that they are stored in."""
        floats = dequantise(self.read_raw(name, rows), self.types[name])
        return floats.reshape(-1, *self.shapes[name][1:])

    @abstractmethod
    def read_raw(self, name: str, rows: slice = slice(None)) -> NDArray[np.uint8]:
        """[rows, bytes a row], as ggml would store it."""

    def _add(self, stored: str, name: str, shape: Shape, kind: str) -> None:
        """`name` is the stored tensor's, in our words."""
        try:
            homes, implied = homes_in(stored, name, self._model, self._expected)
        except KeyError:
            raise UnsupportedModelError(
                f"The weights hold {stored!r}, which is not implemented."
            ) from None
        for part in filter(self._homes.__contains__, homes):
            raise ModelError(
                f"The weights hold {part} twice, in {self._homes[part].stored} and in {stored}. "
                "Save the model again with one of them."
            )
        if not _is_alike(shape, implied, name):
            raise ModelError(
                f"The tensor {stored} has the shape {list(shape)}, but {self._described_by} "
                f"implies {list(implied)}. {self._cure}."
            )
        self._homes |= homes
        self.shapes |= {part: self._expected[part] for part in homes}
        self.types |= dict.fromkeys(homes, kind)

    def _missing(self) -> str | None:
        absent = (name for name in self._expected if name not in self.shapes)
        return next((name for name in absent if not self._may_lack(name)), None)

    def _may_lack(self, name: str) -> bool:
        """Biases are optional, but projections that can be fused have all of theirs or none."""
        return name.endswith(".bias") and self.shapes.keys().isdisjoint(fused_with(name))


class CheckpointTensors(DecoderTensors):
    def __init__(self, checkpoint: Checkpoint, architecture: Architecture) -> None:
        cure = "Use the config that belongs to these weights"
        super().__init__(architecture, "config.json", cure)
        self.checkpoint, self.origin = checkpoint, checkpoint.folder
        self._stored = Dequantiser(checkpoint)
        for stored, shape in self._stored.shapes.items():
            if (name := our_name(stored, architecture)) and not stored.endswith(_COMPUTED):
                self._require_readable(stored, name)
                self._add(stored, name, shape, self._stored.types[stored])
        self._spare_head: str | None = None
        if architecture.tied_head:
            self._tie()
        if name := self._missing():
            raise ModelError(
                f"The weights in {checkpoint.folder} lack {name}, which config.json implies. "
                f"{cure}, or save the whole model again."
            )
        identity = repr((checkpoint.fingerprint, self.shapes)).encode()
        self.fingerprint = xxhash.xxh3_128_hexdigest(identity)

    def read(self, name: str, rows: slice = slice(None)) -> NDArray[np.floating[Any]]:
        if self.types[name] == MXFP4:
            return super().read(name, rows)
        home, shape = self._homes[name], self.shapes[name]
        return home.take(partial(self._stored.read, home.stored), shape, rows)

    def read_raw(self, name: str, rows: slice = slice(None)) -> NDArray[np.uint8]:
        home = self._homes[name]
        return home.take(partial(self._stored.read_blocks, home.stored), self.shapes[name], rows)

    def hides_a_head(self) -> bool:
        """Whether a head is stored that differs from the embedding to which the config ties it."""
        embedding = self._homes[_TIED[0]].stored
        return bool(self._spare_head and not self.checkpoint.are_equal(embedding, self._spare_head))

    def _require_readable(self, stored: str, name: str) -> None:
        is_small = not name.endswith(("_proj.weight", "_pairs.weight"))
        if not self._stored.is_readable(stored) or (
            self._stored.types[stored] == MXFP4 and is_small
        ):
            raise UnsupportedModelError(
                f"The tensor {stored} is stored as {self.checkpoint.types[stored]}. Safetensors "
                "that are already quantised are implemented only for FP8 and MXFP4 with their "
                "scales; use the original model."
            )

    def _tie(self) -> None:
        """The one matrix may be stored under either of its names, or under both."""
        embedding, head = _TIED
        del self._expected[head]
        if head in self.shapes:
            found = self.shapes.pop(head), self.types.pop(head), self._homes.pop(head)
            if embedding in self.shapes:
                self._spare_head = found[-1].stored
            else:
                self.shapes[embedding], self.types[embedding], self._homes[embedding] = found


def open_decoder(folder: Path, context: int | None) -> tuple[Architecture, CheckpointTensors]:
    """Reads the config and the tensors' headers, and no weights."""
    architecture = describe(read_json(folder / "config.json"), context)
    return architecture, CheckpointTensors(Checkpoint(folder), architecture)


def load_decoder(folder: Path, context: int | None) -> tuple[Architecture, CheckpointTensors]:
    """As `open_decoder`, for a back end that will run it. It may read the head and embedding."""
    architecture, tensors = open_decoder(folder, context)
    mention_unused_files(folder, tensors.checkpoint.files)
    config = read_json(folder / "config.json")
    if text_config(config) is not config and config["model_type"] not in VISION_FAMILIES:
        log.info("%s can read more than text, but only its language model is served.", folder)
    if not tensors.hides_a_head():
        return architecture, tensors
    log.warning(
        "%s sets tie_word_embeddings, but the weights hold a different %s, which is used.",
        folder / "config.json",
        _TIED[1],
    )
    untied = replace(architecture, tied_head=False)
    return untied, CheckpointTensors(tensors.checkpoint, untied)


def _is_alike(shape: Shape, implied: Shape, name: str) -> bool:
    """Formats differ in the axes that they give to vectors, and to a convolution's taps."""
    if ".conv1d.weight" in name and len(shape) == 3:
        return shape == (implied[0], 1, implied[1])
    if len(implied) == 1 and len(shape) == 2 and not name.endswith(".bias"):
        return (math.prod(shape),) == implied
    return shape == implied
