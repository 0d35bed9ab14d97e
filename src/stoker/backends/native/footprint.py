"""The memory that a decoder takes on the kernels. Padding and norms are left out."""

import math
from dataclasses import replace

from stoker.backends.native.arrays import padded
from stoker.backends.native.cache_plan import CachePlan
from stoker.backends.native.ggml_blocks import BLOCK_TYPES
from stoker.backends.native.gguf_weights import SAME_SIZE, kept_as, quantised_file
from stoker.backends.native.int4 import layout_for, role_of
from stoker.backends.native.layers.recurrent import recurrent_layers
from stoker.backends.native.vision.encoder import vision_bytes
from stoker.backends.sizing import DEFAULT_BATCH_TOKENS, CacheSize, size_cache, vocabulary_bytes
from stoker.core.backend import Sparsity
from stoker.core.errors import OutOfMemoryError, gibibytes
from stoker.core.models import LoadOptions, Precision
from stoker.formats.quantised import MXFP4
from stoker.models.gguf_tensors import GgufTensors
from stoker.models.layers import Architecture
from stoker.models.tensor_shapes import EMBEDDING, LAYER_EMBEDDING, matrix_shapes
from stoker.models.tensors import DecoderTensors
from stoker.models.vision.description import Vision

_CONTEXT_BEFORE_TOWER = 16_384


def size_decoder(
    model: Architecture,
    source: DecoderTensors | None,
    options: LoadOptions,
    vision: Vision | None = None,
) -> CacheSize:
    """As `size_cache`. With no `source`, the weights are taken to be floats."""
    try:
        return _size(model, source, options, vision)
    except OutOfMemoryError as error:
        smaller = replace(options, precision="int4")
        if (
            quantised_file(source)
            or fits(model, source, options)
            or not fits(model, source, smaller)
        ):
            raise
        size = gibibytes(weight_bytes(model, source, "int4"))
        raise OutOfMemoryError(
            f"{error} With --precision int4 its weights take {size} and it fits, at some cost in "
            "accuracy."
        ) from None


def fits(
    model: Architecture,
    source: DecoderTensors | None,
    options: LoadOptions,
    vision: Vision | None = None,
) -> bool:
    try:
        _size(model, source, replace(options, claim_memory=lambda _: None), vision)
    except OutOfMemoryError:
        return False
    return True


def has_room_for(
    vision: Vision, model: Architecture, source: DecoderTensors, options: LoadOptions
) -> bool:
    """A tower must not take the memory of a context that text needs."""
    if not fits(model, source, options, vision):
        return False
    unclaimed = replace(options, claim_memory=lambda _: None, spare_memory=None)
    seeing, blind = (_size(model, source, unclaimed, each).context for each in (vision, None))
    return seeing >= min(blind, _CONTEXT_BEFORE_TOWER)


def step_rows(options: LoadOptions, vision: Vision | None) -> int:
    """The most that a step can have. See `Limits.two_way_media`."""
    overrun = vision.tiler.largest_tile if vision and vision.two_way else 0
    return (options.batch_tokens or DEFAULT_BATCH_TOKENS) + overrun


def is_widened(model: Architecture, source: GgufTensors, precision: Precision) -> bool:
    return weight_bytes(model, source, precision) > SAME_SIZE * source.file.size


def weight_bytes(model: Architecture, source: DecoderTensors | None, precision: Precision) -> int:
    if file := quantised_file(source):
        return sum(_block_bytes(file.types[name], *file.shapes[name]) for name in file.matrices)
    shapes = matrix_shapes(model).items()
    return sum(
        _matrix_bytes(model, module, *shape, precision=precision) for module, shape in shapes
    )


def sparsity(model: Architecture) -> Sparsity:
    mixtures = [layer.experts for layer in model.layers if layer.experts]
    if not mixtures:
        return Sparsity()
    chance = mixtures[0].active / mixtures[0].count
    only_looked_up = (LAYER_EMBEDDING, None if model.tied_head else EMBEDDING)
    sizes = {name: math.prod(shape) for name, shape in matrix_shapes(model).items()}
    experts = sum(size for name, size in sizes.items() if ".experts." in name)
    others = sum(size for name, size in sizes.items() if name not in only_looked_up) - experts
    return Sparsity(chance * experts / (chance * experts + others), chance)


def _matrix_bytes(model: Architecture, module: str, *shape: int, precision: Precision) -> int:
    rows, inputs = shape
    if precision == "full":
        return 4 * rows * inputs
    if model.quantisation == "mxfp4" and ".experts." in module:
        return _block_bytes(MXFP4, *shape)
    if precision == "int8":
        return rows * inputs
    return rows * layout_for(role_of(module, model), padded(inputs)).row_bytes(inputs)


def _block_bytes(kind: str, *shape: int) -> int:
    rows, inputs = shape
    return rows * BLOCK_TYPES[kept_as(kind)].layout.row_bytes(inputs)


def _row_floats(model: Architecture) -> int:
    """The activations that a step holds for each of its tokens."""
    mlp = max(layer.mlp.width if layer.mlp else 0 for layer in model.layers)
    experts = max(
        (each.active * 3 * (each.width + model.width) if (each := layer.experts) else 0)
        for layer in model.layers
    )
    drafts = sum(each.input_width for each in recurrent_layers(model).values())
    layer_inputs = 3 * len(model.layers) * model.layer_input_width
    return 12 * model.width + 3 * mlp + experts + drafts + layer_inputs


def _size(
    model: Architecture, source: DecoderTensors | None, options: LoadOptions, vision: Vision | None
) -> CacheSize:
    rows = step_rows(options, vision)
    plan = CachePlan(model, options, rows)
    step_bytes = 4 * rows * _row_floats(model) + vocabulary_bytes(model.vocabulary, rows)
    return size_cache(
        options,
        model_context=model.context,
        weight_bytes=weight_bytes(model, source, options.precision)
        + step_bytes
        + plan.checkpoint_bytes
        + (vision_bytes(vision, options) if vision else 0),
        token_bytes=plan.token_bytes,
        state_bytes=plan.state_tokens * plan.token_bytes,
    )
