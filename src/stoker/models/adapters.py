"""Which of a decoder's matrices a LoRA adapter changes, and where each one's share of it lies."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ModelError
from stoker.formats.files import read_json
from stoker.formats.gguf import read_gguf
from stoker.formats.lora import Lora, Update, unsupported
from stoker.models.architectures import GGUF_FAMILIES, describe
from stoker.models.gguf_tensors import decoder_in, our_gguf_name
from stoker.models.layers import Architecture, Attention, DeltaNet
from stoker.models.tensor_homes import homes_in, our_name
from stoker.models.tensor_shapes import Shape, is_matrix, tensor_shapes

Order = slice | NDArray[np.intp]

_SAME = slice(None)
_REORDERED = re.compile(r"model\.layers\.(\d+)\.(?:self_attn\.[qk]_proj|mixer\.\w+)")
_WRONG_BASE = "It was trained on another model, which --lora-base can name."


@dataclass(frozen=True, slots=True, eq=False)
class Share:
    """A matrix gains `scale` * B[outputs] @ A[:, inputs]. Fused matrices share one update."""

    update: Update
    outputs: Order
    inputs: Order


def describe_base(path: Path, context: int | None) -> Architecture:
    """Of a folder, it needs only the config."""
    if path.is_dir():
        return describe(read_json(path / "config.json"), context)
    return decoder_in(read_gguf(path), context)[0]


def match(lora: Lora, model: Architecture) -> dict[str, Share]:
    """By our name for the module. What is not the decoder's, such as vision, is left out."""
    shapes, shares = dict(tensor_shapes(model)), dict[str, Share]()
    for stored, update in lora.updates.items():
        if (name := _our_name(lora, stored, model)) is None:
            continue
        for module, rows in _modules_in(lora, stored, name, model, shapes).items():
            if module in shares:
                raise ModelError(f"{lora.file} adapts {module} twice. Save the adapter again.")
            outputs, inputs = _orders(lora, module, shapes[f"{module}.weight"], model)
            shares[module] = Share(update, np.arange(update.outputs)[rows][outputs], inputs)
    if not shares:
        raise ModelError(f"{lora.file} adapts no part of the language model. Serve its base.")
    return shares


def _our_name(lora: Lora, stored: str, model: Architecture) -> str | None:
    if lora.architecture is None:
        return our_name(f"{stored}.weight", model)
    if lora.architecture not in GGUF_FAMILIES:
        raise unsupported(f"{lora.file} is for the architecture {lora.architecture!r}.")
    return our_gguf_name(f"{stored}.weight", lora.architecture, model)


def _modules_in(
    lora: Lora, stored: str, name: str, model: Architecture, shapes: dict[str, Shape]
) -> dict[str, Order]:
    """Those that a module of the adapter covers, each with its rows of B."""
    try:
        homes, implied = homes_in(stored, name, model, shapes)
    except KeyError:
        raise ModelError(
            f"{lora.file} adapts {stored}, which its base lacks. {_WRONG_BASE}"
        ) from None
    modules = {part.removesuffix(".weight"): home.rows for part, home in homes.items()}
    if ".experts." in name:
        raise unsupported(f"{lora.file} adapts {stored}, which belongs to an expert.")
    if not all(is_matrix(module) or module.endswith(".router") for module in modules):
        raise unsupported(f"{lora.file} adapts {stored}, which is no projection.")
    update = lora.updates[stored]
    shape = [update.inputs, update.outputs] if update.is_table else [update.outputs, update.inputs]
    if shape != list(implied) or update.is_table != (".embed_tokens" in name):
        raise ModelError(
            f"In {lora.file}, {stored} has the shape {shape}, and in its base {list(implied)}. "
            f"{_WRONG_BASE}"
        )
    return modules


def _orders(lora: Lora, module: str, shape: Shape, model: Architecture) -> tuple[Order, Order]:
    """For its outputs and inputs. llama.cpp's converter reorders some, in adapters and in bases."""
    if not (found := _REORDERED.fullmatch(module)):
        return _SAME, _SAME
    mixer, is_gguf = model.layers[int(found[1])].mixer, lora.architecture is not None
    if isinstance(mixer, DeltaNet) and mixer.tiled != is_gguf:
        if module.endswith(".out_proj"):
            return _SAME, _retiled(mixer, shape[1])
        return _retiled(mixer, shape[0]), _SAME
    family = GGUF_FAMILIES.get(lora.architecture or "")
    if isinstance(mixer, Attention) and family and family.interleaved:
        pairs = np.arange(shape[0]).reshape(-1, mixer.head_size // 2, 2)
        return pairs.swapaxes(1, 2).ravel(), _SAME
    return _SAME, _SAME


def _retiled(mixer: DeltaNet, size: int) -> NDArray[np.intp]:
    """From the other order of heads to the mixer's. Queries and keys come first, and stay."""
    values = min(size, mixer.heads * mixer.head_size)
    groups = mixer.key_heads if mixer.tiled else mixer.heads // mixer.key_heads
    heads = np.arange(size - values, size).reshape(groups, mixer.heads // groups, -1)
    return np.concatenate([np.arange(size - values), heads.swapaxes(0, 1).ravel()])
