"""The least memory that a model takes on each back end, by its config and the size of its files.

They err low, so that no model is refused that would have loaded. Loading has the last word.
"""

import math
import re
from dataclasses import replace

from stoker.backends.sizing import require_memory, size_cache
from stoker.backends.transformers_reach import quantisation_of
from stoker.core.errors import OutOfMemoryError
from stoker.core.models import LoadOptions, ModelSource
from stoker.formats.files import read_json
from stoker.formats.gguf import Gguf, GgufTensor

_GROWTH = {"fp8": 1.5, "mxfp8": 1.5, "mxfp4": 3.0}
"""transformers widens these to 16 bits. Part of such a checkpoint has 16 already."""
_TEXT_SHARE = 0.8
"""Of a multimodal checkpoint. The rest is not loaded."""
_ENCODER_COPIES = 3
"""What the OpenVINO encoder claims, for repacking and widening."""
_KEPT_TYPES = {
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"),
    *("IQ4_NL", "IQ4_XS", "MXFP4"),
}
"""The kernels take these of a GGUF file's types as they are."""
_NAMES_BLOCKS = re.compile(r"(?<![a-z])(?:[it]?q\d|(?:mx|nv)fp4)", re.IGNORECASE)
_NAMES_16_BITS = re.compile(r"(?<![a-z])(?:bf|fp?)16", re.IGNORECASE)


def fit_file(source: ModelSource, options: LoadOptions) -> None:
    """For weights that are used as they are stored."""
    require_memory(options, source.size)


def fit_encoder(source: ModelSource, options: LoadOptions) -> None:
    require_memory(options, source.size * _ENCODER_COPIES)


def fit_decoder(source: ModelSource, options: LoadOptions) -> None:
    """For the architectures that Stoker implements, whose weights it quantises itself."""
    if source.format == "gguf":
        _fit_gguf_by_name(source, options)
        return
    if source.format != "safetensors":
        fit_file(source, options)
        return
    from stoker.models.architectures import describe

    model = describe(read_json(source.path / "config.json"), options.context)
    attention = 2 * (model.heads + model.kv_heads) * model.head_size
    layers = len(model.layers) * (attention + 3 * model.mlp_width)
    parameters = model.width * (layers + model.vocabulary * (1 if model.tied_head else 2))
    value_bytes = _value_bytes(options)
    size_cache(
        replace(options, claim_memory=lambda _: None),
        model_context=model.context,
        weight_bytes=parameters * value_bytes,
        token_bytes=len(model.layers) * 2 * model.kv_heads * model.head_size * value_bytes,
    )


def fits_only_as_stored(file: Gguf, options: LoadOptions) -> bool:
    """Whether a GGUF model fits in memory, but not once the native back end has widened it."""
    widened = sum(_native_bytes(tensor, options) for tensor in file.tensors.values())
    return _fits(file.size, options) and not _fits(widened, options)


def fit_transformers(source: ModelSource, options: LoadOptions) -> None:
    config = read_json(source.path / "config.json")
    size = source.size * _GROWTH.get(quantisation_of(config) or "", 1)
    if "text_config" in config:
        size *= _TEXT_SHARE
    stored = config.get("dtype") or config.get("torch_dtype")
    if options.precision == "full" and stored in ("float16", "bfloat16"):
        size *= 2
    require_memory(options, int(size))


def _fit_gguf_by_name(source: ModelSource, options: LoadOptions) -> None:
    """Blocks take their own size, and floats what safetensors do. With no name, they may be F32."""
    size, name = source.size, source.path.name
    if not _NAMES_BLOCKS.search(name):
        parameters = size // (2 if _NAMES_16_BITS.search(name) else 4)
        size = min(parameters * _value_bytes(options), size)  # llama.cpp widens nothing.
    require_memory(options, size)


def _native_bytes(tensor: GgufTensor, options: LoadOptions) -> int:
    if tensor.type in _KEPT_TYPES and options.precision != "full":
        return tensor.size
    return math.prod(tensor.shape) * _value_bytes(options)


def _value_bytes(options: LoadOptions) -> int:
    return 4 if options.precision == "full" else 1


def _fits(model_bytes: int, options: LoadOptions) -> bool:
    try:
        require_memory(options, model_bytes)
    except OutOfMemoryError:
        return False
    return True
