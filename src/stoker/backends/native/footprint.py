"""The memory that a decoder takes on the kernels. Padding and norms are left out."""

import math
from dataclasses import replace

from stoker.backends.native.arrays import padded
from stoker.backends.native.ggml_blocks import BLOCK_TYPES
from stoker.backends.native.gguf_weights import SAME_SIZE, kept_as, quantised_file
from stoker.backends.native.int4 import layout_for
from stoker.backends.native.kv_cache import KvShape
from stoker.backends.native.weights import padded_head
from stoker.backends.sizing import DEFAULT_BATCH_TOKENS, CacheSize, size_cache, vocabulary_bytes
from stoker.core.errors import OutOfMemoryError, gibibytes
from stoker.core.models import LoadOptions, Precision
from stoker.models.architectures import Architecture
from stoker.models.gguf_tensors import GgufTensors
from stoker.models.tensors import DecoderTensors, matrix_shapes


def kv_shape(model: Architecture, precision: Precision) -> KvShape:
    quantised = precision != "full"
    return KvShape(len(model.layers), model.heads, model.kv_heads, padded_head(model), quantised)


def size_decoder(
    model: Architecture, source: DecoderTensors | None, options: LoadOptions
) -> CacheSize:
    """As `size_cache`. With no `source`, the weights are taken to be floats."""
    try:
        return _size(model, source, options)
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


def fits(model: Architecture, source: DecoderTensors | None, options: LoadOptions) -> bool:
    try:
        _size(model, source, replace(options, claim_memory=lambda _: None))
    except OutOfMemoryError:
        return False
    return True


def is_widened(model: Architecture, source: GgufTensors, precision: Precision) -> bool:
    return weight_bytes(model, source, precision) > SAME_SIZE * source.file.size


def weight_bytes(model: Architecture, source: DecoderTensors | None, precision: Precision) -> int:
    if file := quantised_file(source):
        return sum(
            shape[0] * BLOCK_TYPES[kept_as(file.types[name])].layout.row_bytes(shape[1])
            for name, shape in file.shapes.items()
            if len(shape) == 2
        )
    matrices = matrix_shapes(model)
    if precision != "int4":
        return sum(map(math.prod, matrices.values())) * (4 if precision == "full" else 1)
    return sum(
        rows * layout_for(role, padded(inputs)).row_bytes(inputs)
        for role, (rows, inputs) in matrices.items()
    )


def _size(model: Architecture, source: DecoderTensors | None, options: LoadOptions) -> CacheSize:
    rows = options.batch_tokens or DEFAULT_BATCH_TOKENS
    activation_bytes = 4 * rows * (3 * model.mlp_width + 12 * model.width)
    step_bytes = activation_bytes + vocabulary_bytes(model.vocabulary, rows)
    return size_cache(
        options,
        model_context=model.context,
        weight_bytes=weight_bytes(model, source, options.precision) + step_bytes,
        token_bytes=kv_shape(model, options.precision).token_bytes,
    )
