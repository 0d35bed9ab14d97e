"""The tensors of BERT and its kin, as the kernels want them.

Matrices have 16 bits, unless they stay floats. At 8, however they are smoothed, all-MiniLM-L6-v2
falls to a cosine of 0.997 on short texts. Packing is quick, so nothing is cached.
"""

import numpy as np

from stoker.backends.native.arrays import Floats, pad
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.packing import pack_floats, pack_shorts
from stoker.backends.native.projections import pad_heads
from stoker.backends.weight_cache import NamedTensors
from stoker.core.models import Precision
from stoker.models.encoders.description import BertLike
from stoker.models.encoders.tensors import BertTensors, roles_of


def convert_bert(
    model: BertLike, tensors: BertTensors, precision: Precision, runner: KernelRunner
) -> NamedTensors:
    """A role of a layer is named `layer.role`."""
    for layer, role in roles_of(model):
        name, weight = f"{layer}.{role}", tensors.weight(role, layer)
        if role.endswith("_norm"):
            yield f"{name}.gains", pad(weight)
            yield f"{name}.bias", pad(tensors.bias(role, layer))
        elif role.endswith("_proj"):
            inputs = pad_heads(weight, model.head_size, 1) if role == "o_proj" else weight
            weight = _pad_outputs(model, role, pad(inputs, 1))
            matrix = pack_floats(weight) if precision == "full" else pack_shorts(weight, runner)
            yield from matrix.stored_as(name)
            if role in model.biased:
                yield f"{name}.bias", _pad_outputs(model, role, tensors.bias(role, layer))
        else:
            yield role, weight


def _pad_outputs(model: BertLike, role: str, array: Floats) -> Floats:
    if role == "up_proj" and model.gated:
        return np.concatenate([pad(half) for half in np.split(array, 2)])
    return pad(pad_heads(array, model.head_size) if role == "qkv_proj" else array)
