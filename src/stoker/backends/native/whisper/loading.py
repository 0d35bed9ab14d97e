"""From a folder to a running Whisper."""

import logging
import math

from stoker.backends.native.kv_cache import KvShape
from stoker.backends.native.library import KernelRunner, supported_instruction_sets
from stoker.backends.native.ops import ALIGNMENT, HEAD_ALIGNMENT
from stoker.backends.native.whisper.network import NativeWhisper
from stoker.backends.native.whisper.weights import WhisperConverter
from stoker.backends.sizing import WORKER_BYTES, require_memory
from stoker.backends.weight_cache import resident_weights
from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.extras import require_pyav
from stoker.core.models import LoadOptions, ModelSource
from stoker.core.speech import WINDOW_TICKS, SpeechLimits
from stoker.formats.ctranslate2 import WEIGHTS
from stoker.formats.whisper_config import WhisperConfig
from stoker.models.whisper import open_whisper, tensor_shapes

log = logging.getLogger(__name__)


def check_whisper(source: ModelSource, options: LoadOptions) -> None:
    """Raises if it is sure not to run, or to fit. It needs no weights."""
    if source.format not in ("safetensors", "ctranslate2"):
        raise UnsupportedModelError(
            f"Whisper runs from safetensors or CTranslate2's format, and not from {source.format}. "
            "Name the original model, such as openai/whisper-small, or load this one with "
            "transformers, whose save_pretrained() writes safetensors."
        )
    if options.backend not in (None, "native") or not options.on_cpu:
        raise UnsupportedModelError(
            "Whisper runs only on the CPU, on `native`. Leave `backend` and `device` out."
        )
    require_pyav()
    supported_instruction_sets()
    # A converted model's sizes are in its weights, which may be yet to come.
    if source.format == "safetensors" or (source.path / WEIGHTS).exists():
        model = WhisperConfig.of_folder(source.path)
        require_memory(options, _model_bytes(model, _cache_shape(model, options)))


def load_whisper(source: ModelSource, options: LoadOptions) -> NativeWhisper:
    check_whisper(source, options)
    if options.precision == "int4":
        log.info("%s keeps its 8 bits: --precision int4 is for language models.", source.id)
    model = WhisperConfig.of_folder(source.path)
    stored, shape = open_whisper(source.path, source.format, model), _cache_shape(model, options)
    limits = SpeechLimits(model.max_target_positions, WORKER_BYTES + _model_bytes(model, shape))
    options.claim_memory(limits.memory)
    runner = KernelRunner(options.threads)
    convert = WhisperConverter(
        model, stored, runner, options.report_progress, quantised=shape.quantised
    ).convert
    kind = f"whisper-{model.encoder_layers}-{model.decoder_layers}" if shape.quantised else None
    tensors = resident_weights(options, source.path, stored.fingerprint, kind, convert)
    return NativeWhisper(model, tensors, shape, limits, runner, options.threads)


def _cache_shape(model: WhisperConfig, options: LoadOptions) -> KvShape:
    heads = model.decoder_attention_heads
    widths = model.d_model, model.encoder_ffn_dim, model.decoder_ffn_dim
    if (
        heads != model.encoder_attention_heads
        or model.d_model % (heads * HEAD_ALIGNMENT)
        or any(width % ALIGNMENT for width in widths)
    ):
        raise UnsupportedModelError(
            f"Stoker runs a Whisper whose widths are multiples of {ALIGNMENT}, and whose heads all "
            f"have one size, a multiple of {HEAD_ALIGNMENT}. This one's config.json has others."
        )
    if any(head >= heads for _, head in model.alignment_heads):
        raise ModelError("Its `alignment_heads` name a head that it lacks. Correct or delete them.")
    quantised = options.precision != "full"
    return KvShape(model.decoder_layers, heads, heads, model.d_model // heads, quantised)


def _model_bytes(model: WhisperConfig, shape: KvShape) -> int:
    """Weights, caches, and the buffers of one window."""
    weights = sum(
        math.prod(sizes) * (1 if shape.quantised and "positions" not in name else 4)
        for name, sizes in tensor_shapes(model)
    )
    rows = WINDOW_TICKS + model.max_target_positions
    inner = max(model.encoder_ffn_dim, model.decoder_ffn_dim)
    aligned = len(model.alignment_heads) * (shape.head_size + model.max_target_positions)
    return weights + rows * (shape.token_bytes + 4 * (24 * model.d_model + 2 * inner + aligned))
