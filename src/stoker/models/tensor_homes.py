"""Where each of a decoder's tensors lies within those that are stored, which may hold several.

A stored tensor's name is first put in our words. It then tells how the tensor is arranged:

    .qkv_proj, .gate_up_proj   projections one after the other
    .gate_up_pairs             projections whose rows alternate
    .q_gate_proj               projections whose heads alternate
    .experts.down_proj         with no number, that of every expert along a first axis
    .transposed                in place of .weight, a matrix of inputs by outputs
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.models.layers import Architecture
from stoker.models.tensor_shapes import HEAD, Shape

_FUSED = {
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "gate_up_proj": ("gate_proj", "up_proj"),
    "gate_up_pairs": ("gate_proj", "up_proj"),
    "q_gate_proj": ("q_proj", "gate_proj"),
}
_NUMBERED = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}


@dataclass(frozen=True, slots=True, eq=False)
class Home:
    stored: str
    expert: int | None
    rows: slice | NDArray[np.intp]
    transposed: bool

    def take(
        self, read: Callable[[slice], NDArray[Any]], shape: Shape, rows: slice
    ) -> NDArray[Any]:
        """Some of the tensor's rows. `read` gives a part of the stored tensor's first axis."""
        if self.expert is not None:
            whole = read(slice(self.expert, self.expert + 1))[0]
        elif isinstance(self.rows, slice) and shape[1:] and not self.transposed:
            own = range(self.rows.start, self.rows.stop)[rows]
            return read(slice(own.start, own.stop)).reshape(len(own), -1)
        else:
            whole = read(slice(None))
        whole = whole.T if self.transposed else whole
        taken: NDArray[Any] = (whole if shape[1:] else whole.ravel())[self.rows][rows]
        return taken


def our_name(stored: str, model: Architecture) -> str | None:
    """For a checkpoint's tensor. None if it is not used."""
    for pattern, replacement in model.renames:
        stored = re.sub(pattern, replacement, stored)
    if not stored:
        return None
    # A model that was saved without its head has no `model.` before its names.
    name = stored if stored.startswith(("model.", f"{HEAD}.")) else f"model.{stored}"
    name = re.sub(r"\.(w[123])\.", lambda match: f".{_NUMBERED[match[1]]}.", name)
    return name if name.endswith((".weight", ".bias", ".transposed")) else f"{name}.weight"


def is_unused(name: str, model: Architecture) -> bool:
    """For a name that is in our words already."""
    return any(re.fullmatch(pattern, name) for pattern, new in model.renames if not new)


def homes_in(
    stored: str, name: str, model: Architecture, shapes: Mapping[str, Shape]
) -> tuple[dict[str, Home], Shape]:
    """The tensors that one holds, and the shape that it must have. KeyError if it is unknown."""
    module, _, kind = name.rpartition(".")
    parent, _, last = module.rpartition(".")
    transposed, kind = kind == "transposed", "weight" if kind == "transposed" else kind
    parents: Mapping[int | None, str] = {None: f"{parent}." if parent else ""}
    if parent.endswith(".experts"):
        [count] = shapes[f"{parent.removesuffix('experts')}router.bias"]
        parents = {expert: f"{parent}.{expert}." for expert in range(count)}
    parts, first = _FUSED.get(last, (last,)), next(iter(parents.values()))
    sizes = [shapes[f"{first}{part}.{kind}"] for part in parts]
    rows = list(_rows(last, parent, [size[0] for size in sizes], model))
    homes = {
        f"{prefix}{part}.{kind}": Home(stored, expert, own, transposed)
        for expert, prefix in parents.items()
        for part, own in zip(parts, rows, strict=True)
    }
    shape = (sum(size[0] for size in sizes), *sizes[0][1:])[:: -1 if transposed else 1]
    return homes, shape if None in parents else (len(parents), *shape)


def fused_with(name: str) -> list[str]:
    """The tensors that a back end may fuse with this one, itself among them."""
    module, _, kind = name.rpartition(".")
    parent, _, last = module.rpartition(".")
    parts = ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj")
    return [f"{parent}.{part}.{kind}" for part in parts] if last in parts else [name]


def _rows(
    fusion: str, parent: str, sizes: list[int], model: Architecture
) -> Iterator[slice | NDArray[np.intp]]:
    if fusion == "gate_up_pairs":
        yield from _alternating(sizes[0], 1)
    elif fusion == "q_gate_proj":
        yield from _alternating(sizes[0], model.attentions[int(parent.split(".")[2])].head_size)
    else:
        ends = np.cumsum(sizes).tolist()
        yield from map(slice, [0, *ends], ends)


@cache
def _alternating(rows: int, run: int) -> NDArray[np.intp]:
    return np.arange(2 * rows).reshape(-1, 2, run).swapaxes(0, 1).reshape(2, rows)
