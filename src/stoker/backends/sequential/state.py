"""Copying, measuring and saving a model's state without knowing its layout.

State is a tree: arrays, tensors and numbers in lists, tuples, dictionaries and plain objects.
"""

import copy
import dataclasses
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

State: TypeAlias = Any

FORMAT_VERSION = 1
_NUMBERS = (bool, int, float)
_WITNESS_TOLERANCE = 1e-3


def map_leaves(state: State, change: Callable[[str, Any], Any], path: str = "") -> State:
    """A new tree, in which each leaf is `change(its path, the leaf)`."""

    def descend(key: object, child: State) -> State:
        return map_leaves(child, change, f"{path}/{key}")

    if isinstance(state, list | tuple):
        items = [descend(index, item) for index, item in enumerate(state)]
        return getattr(type(state), "_make", type(state))(items)
    if isinstance(state, dict):
        mapping = copy.copy(state)
        for key, item in state.items():
            mapping[key] = descend(key, item)
        return mapping
    if names := _attributes(state):
        twin = copy.copy(state)
        for name in names:
            object.__setattr__(twin, name, descend(name, getattr(state, name)))
        return twin
    return change(path, state)


def leaves(state: State) -> dict[str, Any]:
    found: dict[str, Any] = {}
    map_leaves(state, found.setdefault)
    return found


def clone(state: State) -> State:
    return map_leaves(state, lambda _, leaf: _clone(leaf))


def size_in_bytes(state: State) -> int:
    return sum(getattr(leaf, "nbytes", 8) for leaf in leaves(state).values())


def is_tensor(value: object) -> bool:
    """Whether it is PyTorch's, without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_array(value: Any) -> NDArray[Any]:
    if is_tensor(value):
        short = value.is_floating_point() and value.element_size() < 4  # NumPy lacks most.
        value = (value.float() if short else value).numpy(force=True)
    return np.asarray(value, order="C")


class Archive:
    """State as safetensors. Only numbers are stored, so reading them can run no code.

    They are poured into the shape of `template`, a state that this model made. `witness` is some
    output of the model, by which state is refused once someone has edited the model's code.
    """

    def __init__(self, template: State, witness: NDArray[np.float32]) -> None:
        self._template = template
        self._witness = witness
        self._names = {*_stored(template), "tokens", "witness"}

    def dump(self, state: State, tokens: int) -> bytes:
        values = _stored(state) | {"tokens": tokens, "witness": self._witness}
        data: bytes = safetensors.numpy.save({name: to_array(values[name]) for name in values})
        return data

    def load(self, data: bytes, tokens: int) -> State | None:
        try:
            arrays = safetensors.numpy.load(data)
        except safetensors.SafetensorError:
            return None
        if set(arrays) != self._names or arrays["tokens"].tolist() != tokens:
            return None
        if not self._recognises(arrays["witness"]):
            return None
        return map_leaves(
            self._template,
            lambda path, leaf: _like(leaf, arrays[path]) if path in arrays else _clone(leaf),
        )

    def _recognises(self, witness: NDArray[np.float32]) -> bool:
        margin = _WITNESS_TOLERANCE * self._witness.std()
        return witness.shape == self._witness.shape and np.allclose(
            witness, self._witness, rtol=0, atol=margin
        )


def _attributes(value: object) -> list[str]:
    if callable(value) or hasattr(value, "nbytes"):
        return []
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return list(getattr(value, "__dict__", ()))


def _clone(leaf: Any) -> Any:
    if is_tensor(leaf):
        return leaf.clone()
    return leaf if callable(leaf) else copy.deepcopy(leaf)  # A module is the model's, not state.


def _stored(state: State) -> dict[str, Any]:
    return {
        path: leaf
        for path, leaf in leaves(state).items()
        if is_tensor(leaf) or isinstance(leaf, (np.ndarray, np.generic, *_NUMBERS))
    }


def _like(leaf: Any, array: NDArray[Any]) -> Any:
    if is_tensor(leaf):
        return leaf.new_tensor(array)
    return array.copy() if isinstance(leaf, np.ndarray) else type(leaf)(array.item())
