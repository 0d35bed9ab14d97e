"""The least memory that a model takes on each back end, by its config and the size of its files.

They err low, so that no model is refused that would have loaded. Loading has the last word.
"""

from dataclasses import replace

from stoker.backends.sizing import require_memory, size_cache
from stoker.backends.transformers_reach import quantisation_of
from stoker.core.models import LoadOptions, ModelSource
from stoker.formats.files import read_json

_GROWTH = {"fp8": 1.5, "mxfp8": 1.5, "mxfp4": 3.0}
"""transformers widens these to 16 bits. Part of such a checkpoint has 16 already."""
_TEXT_SHARE = 0.8
"""Of a multimodal checkpoint. The rest is not loaded."""
_ENCODER_COPIES = 3
"""What the OpenVINO encoder claims, for repacking and widening."""


def fit_file(source: ModelSource, options: LoadOptions) -> None:
    """For weights that are used as they are stored."""
    require_memory(options, source.size)


def fit_encoder(source: ModelSource, options: LoadOptions) -> None:
    require_memory(options, source.size * _ENCODER_COPIES)


def fit_decoder(source: ModelSource, options: LoadOptions) -> None:
    """For the architectures that Stoker implements, whose weights it quantises itself."""
    if source.format != "safetensors":
        fit_file(source, options)
        return
    from stoker.models.architectures import describe

    model = describe(read_json(source.path / "config.json"), options.context)
    attention = 2 * (model.heads + model.kv_heads) * model.head_size
    layers = len(model.layers) * (attention + 3 * model.mlp_width)
    parameters = model.width * (layers + model.vocabulary * (1 if model.tied_head else 2))
    value_bytes = 4 if options.precision == "full" else 1
    size_cache(
        replace(options, claim_memory=lambda _: None),
        model_context=model.context,
        weight_bytes=parameters * value_bytes,
        token_bytes=len(model.layers) * 2 * model.kv_heads * model.head_size * value_bytes,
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
