"""From a folder of safetensors, or a GGUF file, to a running encoder."""

import logging
import math
from dataclasses import replace

from stoker.backends.encoder_sizing import (
    USUAL_CONTEXT,
    claim_for_encoder,
    encoder_batch_tokens,
    encoder_context,
)
from stoker.backends.native import ops
from stoker.backends.native.encoder.bert import BertNetwork
from stoker.backends.native.encoder.bert_weights import convert_bert
from stoker.backends.native.encoder.decoder import DecoderNetwork
from stoker.backends.native.encoder.encoder import (
    MOST_TEXTS,
    NativeEncoder,
    Network,
    scratch_tokens,
)
from stoker.backends.native.footprint import weight_bytes
from stoker.backends.native.library import KernelRunner, supported_instruction_sets
from stoker.backends.native.loading import load_weights
from stoker.backends.native.weights import Converter
from stoker.core.encoder import EncoderLimits
from stoker.core.errors import UnsupportedModelError
from stoker.core.memory import lock_in_memory
from stoker.core.models import LoadOptions, ModelSource
from stoker.formats.encoder_card import EncoderCard
from stoker.models.encoders.description import BertLike, DecoderBased
from stoker.models.encoders.head import pooling_of, uses_classifier
from stoker.models.encoders.opening import open_bert, open_decoder_based, read_encoder
from stoker.models.encoders.tensors import role_shapes, roles_of
from stoker.models.tensors import DecoderTensors

log = logging.getLogger(__name__)

_WORKER_BYTES = 150 * 2**20


def check_native_encoder(source: ModelSource, options: LoadOptions) -> None:
    model, _ = read_encoder(source)
    if isinstance(model, BertLike) and model.activation not in ops.ACTIVATIONS:
        raise UnsupportedModelError(f"Stoker's kernels have no activation {model.activation!r}.")
    if not options.on_cpu:
        raise UnsupportedModelError(f"The native back end has no device {options.device!r}.")
    supported_instruction_sets()


def size_native_encoder(source: ModelSource, options: LoadOptions) -> None:
    """Raises if it would not fit. It needs no weights."""
    _limits(*read_encoder(source), None, replace(options, claim_memory=lambda _: None))


def load_native_encoder(source: ModelSource, options: LoadOptions) -> NativeEncoder:
    model, card = read_encoder(source)
    runner, padding = KernelRunner(options.threads), None
    network: Network
    if isinstance(model, BertLike):
        if options.precision == "int4":
            log.info("%s keeps its 16 bits: --precision int4 is for language models.", source.id)
        tensors, head = open_bert(source, model, card)
        limits = _limits(model, card, None, options)
        packed = dict(convert_bert(model, tensors, options.precision, runner))
        if options.mlock:
            lock_in_memory(packed.values())
        network = BertNetwork(model, packed, limits.context, _rows(limits), options.threads)
    else:
        stored, head = open_decoder_based(source, model, card)
        limits = _limits(model, card, stored, options)
        weights, _ = load_weights(Converter(model.decoder, stored, options, runner), options)
        network = DecoderNetwork(model.decoder, weights, limits.context, _rows(limits), options)
        padding = model.padding if uses_classifier(card, source.task) else None
    pooling = pooling_of(model, card, source.task, options.pooling)
    return NativeEncoder(network, runner, head, pooling, replace(limits, width=head.width), padding)


def _limits(
    model: BertLike | DecoderBased,
    card: EncoderCard,
    stored: DecoderTensors | None,
    options: LoadOptions,
) -> EncoderLimits:
    """It claims the memory."""
    context = encoder_context(options, card.context or USUAL_CONTEXT, model.context)
    batch_tokens = encoder_batch_tokens(options)
    rows = max(context, batch_tokens)
    if isinstance(model, BertLike):
        weights, mlp, queries = _bert_bytes(model, options), model.mlp_width, model.width
    else:
        attention = model.decoder.attentions[0]
        weights = weight_bytes(model.decoder, stored, options.precision)
        mlp = max(layer.mlp.width for layer in model.decoder.layers if layer.mlp)
        queries = attention.heads * attention.head_size
    floats = rows * (3 * mlp + 6 * model.width + 7 * queries) + scratch_tokens(rows) * 2 * queries
    memory = claim_for_encoder(options, _WORKER_BYTES + weights + 4 * floats, context)
    return EncoderLimits(
        context, model.width, batch_tokens, MOST_TEXTS, memory, False, model.vocabulary
    )


def _rows(limits: EncoderLimits) -> int:
    return max(limits.context, limits.batch_tokens)


def _bert_bytes(model: BertLike, options: LoadOptions) -> int:
    shapes, packed = role_shapes(model), 4 if options.precision == "full" else 2
    return sum(
        math.prod(shapes[role]) * (packed if role.endswith("_proj") else 4)
        for _, role in roles_of(model)
    )
