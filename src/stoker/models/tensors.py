"""A decoder's tensors: which ones an architecture has, under what names and in what shapes."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.formats.checkpoint import Checkpoint
from stoker.formats.files import read_json
from stoker.formats.weight_files import mention_unused_files
from stoker.models.architectures import Architecture, describe

log = logging.getLogger(__name__)

Shape = tuple[int, ...]

EMBEDDING, HEAD, FINAL_NORM = "model.embed_tokens", "lm_head", "model.norm"
_TIED = (f"{EMBEDDING}.weight", f"{HEAD}.weight")
_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
_COMPUTED = "rotary_emb.inv_freq"
"""Old checkpoints store this, though it follows from the config."""


class DecoderTensors(ABC):
    """Weights that are known to be just what their architecture implies, under Llama's names.

    Projections that are stored fused are offered one by one.
    """

    fingerprint: str
    """Differs whenever the files do, or the tensors that the architecture takes from them."""

    def __init__(self, architecture: Architecture, described_by: str, cure: str) -> None:
        """The last two are for errors, where the weights do not fit the architecture."""
        self.shapes: dict[str, Shape] = {}
        self._homes: dict[str, tuple[str, slice]] = {}
        self._expected = dict(_expected(architecture))
        self._described_by, self._cure = described_by, cure

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    @abstractmethod
    def read(self, name: str) -> NDArray[np.floating[Any]]:
        """Floats come in the type that they are stored in."""

    def _add(self, stored: str, name: str, shape: Shape) -> None:
        """`name` is what transformers calls the tensor that is stored."""
        parts = _parts_of(name)
        if not all(part in self._expected for part in parts):
            raise UnsupportedModelError(f"The weights hold {stored!r}, which is not implemented.")
        start = 0
        for part in parts:
            if part in self._homes:
                raise ModelError(
                    f"The weights hold {part} twice, in {self._homes[part][0]} and in {stored}. "
                    "Save the model again with one of them."
                )
            rows, *rest = self.shapes[part] = self._expected[part]
            self._homes[part] = stored, slice(start, start + rows)
            start += rows
        if list(shape) != (implied := [start, *rest]):
            raise ModelError(
                f"The tensor {stored} has the shape {list(shape)}, but {self._described_by} "
                f"implies {implied}. {self._cure}."
            )

    def _missing(self) -> str | None:
        absent = (name for name in self._expected if name not in self.shapes)
        return next((name for name in absent if not self._may_lack(name)), None)

    def _may_lack(self, name: str) -> bool:
        """Biases are optional, but projections that can be fused have all of theirs or none."""
        fused = name
        for whole, parts in _FUSED.items():
            for part in parts:
                fused = fused.replace(f".{part}.", f".{whole}.")
        return name.endswith(".bias") and self.shapes.keys().isdisjoint(_parts_of(fused))


class CheckpointTensors(DecoderTensors):
    def __init__(self, checkpoint: Checkpoint, architecture: Architecture) -> None:
        cure = "Use the config that belongs to these weights"
        super().__init__(architecture, "config.json", cure)
        self.checkpoint = checkpoint
        for stored, shape in checkpoint.shapes.items():
            if not stored.endswith(_COMPUTED):
                _require_floats(checkpoint, stored)
                self._add(stored, _full_name(stored), shape)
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

    def read(self, name: str) -> NDArray[np.floating[Any]]:
        stored, rows = self._homes[name]
        return self.checkpoint.read(stored)[rows]

    def hides_a_head(self) -> bool:
        """Whether a head is stored that differs from the embedding to which the config ties it."""
        embedding, _ = self._homes[_TIED[0]]
        return bool(self._spare_head and not self.checkpoint.are_equal(embedding, self._spare_head))

    def _tie(self) -> None:
        """The one matrix may be stored under either of its names, or under both."""
        embedding, head = _TIED
        del self._expected[head]
        if head in self.shapes:
            shape, home = self.shapes.pop(head), self._homes.pop(head)
            if embedding in self.shapes:
                self._spare_head, _ = home
            else:
                self.shapes[embedding], self._homes[embedding] = shape, home


def open_decoder(folder: Path, context: int | None) -> tuple[Architecture, CheckpointTensors]:
    """Reads the config and the tensors' headers, and no weights."""
    architecture = describe(read_json(folder / "config.json"), context)
    return architecture, CheckpointTensors(Checkpoint(folder), architecture)


def load_decoder(folder: Path, context: int | None) -> tuple[Architecture, CheckpointTensors]:
    """As `open_decoder`, for a back end that will run it. It may read the head and embedding."""
    architecture, tensors = open_decoder(folder, context)
    mention_unused_files(folder, tensors.checkpoint.files)
    if not tensors.hides_a_head():
        return architecture, tensors
    log.warning(
        "%s sets tie_word_embeddings, but the weights hold a different %s, which is used.",
        folder / "config.json",
        _TIED[1],
    )
    untied = replace(architecture, tied_head=False)
    return untied, CheckpointTensors(tensors.checkpoint, untied)


def matrix_shapes(model: Architecture) -> dict[str, Shape]:
    """The outputs and inputs of each kind, with all layers stacked."""
    queries, keys = model.heads * model.head_size, model.kv_heads * model.head_size
    layers, width = len(model.layers), model.width
    return {
        "qkv_proj": (layers * (queries + 2 * keys), width),
        "o_proj": (layers * width, queries),
        "gate_up_proj": (layers * 2 * model.mlp_width, width),
        "down_proj": (layers * width, model.mlp_width),
        HEAD: (model.vocabulary, width),
        EMBEDDING: (0 if model.tied_head else model.vocabulary, width),
    }


def _require_floats(checkpoint: Checkpoint, name: str) -> None:
    if not checkpoint.holds_floats(name):
        raise UnsupportedModelError(
            f"The tensor {name} is stored as {checkpoint.types[name]}. Safetensors that are "
            "already quantised are not implemented; use the original model."
        )


def _full_name(stored: str) -> str:
    """A model that was saved without its head has no `model.` before its names."""
    return stored if stored.startswith(("model.", f"{HEAD}.")) else f"model.{stored}"


def _parts_of(stored: str) -> list[str]:
    for fused, parts in _FUSED.items():
        if f".{fused}." in stored:
            return [stored.replace(fused, part) for part in parts]
    return [stored]


def _expected(model: Architecture) -> Iterator[tuple[str, Shape]]:
    """Every weight, and every bias that may go with one."""
    queries, keys = model.heads * model.head_size, model.kv_heads * model.head_size
    projections = {
        "self_attn.q_proj": (queries, model.width),
        "self_attn.k_proj": (keys, model.width),
        "self_attn.v_proj": (keys, model.width),
        "self_attn.o_proj": (model.width, queries),
        "mlp.gate_proj": (model.mlp_width, model.width),
        "mlp.up_proj": (model.mlp_width, model.width),
        "mlp.down_proj": (model.width, model.mlp_width),
    }
    norms = dict.fromkeys(("input_layernorm", "post_attention_layernorm"), model.width)
    if model.output_norms:
        norms["pre_feedforward_layernorm"] = norms["post_feedforward_layernorm"] = model.width
    if model.head_norms:
        norms["self_attn.q_norm"] = norms["self_attn.k_norm"] = model.head_size

    yield f"{EMBEDDING}.weight", (model.vocabulary, model.width)
    for index in range(len(model.layers)):
        for name, shape in projections.items():
            yield f"model.layers.{index}.{name}.weight", shape
            yield f"model.layers.{index}.{name}.bias", shape[:1]
        for name, size in norms.items():
            yield f"model.layers.{index}.{name}.weight", (size,)
    yield f"{FINAL_NORM}.weight", (model.width,)
    yield f"{HEAD}.weight", (model.vocabulary, model.width)
