"""The least memory that a model takes on each back end, by its config and the size of its files.

They err low, so that no model is refused that would have loaded. Loading has the last word.
"""

import math
import re
from dataclasses import replace

from stoker.backends.sizing import require_memory, room_for_weights, size_cache
from stoker.backends.transformers_reach import quantisation_of
from stoker.core.errors import OutOfMemoryError
from stoker.core.models import BackendName, LoadOptions, ModelSource
from stoker.formats.files import read_json

_GROWTH = {"fp8": 1.5, "mxfp8": 1.5, "mxfp4": 3.0}
"""transformers widens these to 16 bits. Part of such a checkpoint has 16 already."""
_TEXT_SHARE = 0.8
"""Of a multimodal checkpoint. The rest is not loaded."""
_ENCODER_COPIES = 3
"""What the OpenVINO encoder claims, for repacking and widening."""
_LEAST_BITS = {"int4": 4, "int8": 8, "full": 16}
"""At full precision, a file that does not fit in float32 goes to llama.cpp as it is."""
_NAMES_BLOCKS = re.compile(r"(?<![a-z])(?:[it]?q\d|(?:mx|nv)fp4)", re.IGNORECASE)
_NAMES_16_BITS = re.compile(r"(?<![a-z])(?:bf|fp?)16", re.IGNORECASE)


def fit_file(source: ModelSource, options: LoadOptions) -> None:
    """For weights that are used as they are stored."""
    require_memory(options, source.size)


def fit_encoder(source: ModelSource, options: LoadOptions, backend: BackendName) -> None:
    if backend != "native":
        require_memory(options, source.size * _ENCODER_COPIES)
        return
    from stoker.backends.native.encoder import size_native_encoder

    size_native_encoder(source, options)


def fit_native(source: ModelSource, options: LoadOptions) -> None:
    if source.format == "gguf":
        _fit_gguf_by_name(source, options)
        return
    from stoker.backends.native.footprint import size_decoder
    from stoker.models.architectures import describe

    model = describe(read_json(source.path / "config.json"), options.context)
    size_decoder(model, None, replace(options, claim_memory=lambda _: None))


def fit_openvino(source: ModelSource, options: LoadOptions) -> None:
    if source.format != "safetensors":
        fit_file(source, options)
        return
    from stoker.models.architectures import describe
    from stoker.models.tensor_shapes import matrix_shapes

    model = describe(read_json(source.path / "config.json"), options.context)
    value_bytes = 4 if options.precision == "full" else 1
    size_cache(
        replace(options, claim_memory=lambda _: None),
        model_context=model.context,
        weight_bytes=sum(map(math.prod, matrix_shapes(model).values())) * value_bytes,
        token_bytes=sum(2 * each.kv_heads * each.head_size for each in model.attentions.values())
        * value_bytes,
    )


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
    name = source.path.name
    if _NAMES_BLOCKS.search(name):
        fit_file(source, options)
        return
    parameters = source.size // (2 if _NAMES_16_BITS.search(name) else 4)
    try:
        require_memory(options, parameters * _LEAST_BITS[options.precision] // 8)
    except OutOfMemoryError as error:
        if parameters * _LEAST_BITS["int4"] // 8 > room_for_weights(options):
            raise
        raise OutOfMemoryError(f"{error} With --precision int4 it may fit.") from None
