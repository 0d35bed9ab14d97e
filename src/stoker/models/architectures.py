"""Each architecture, as a small description from which any back end can build it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.model_config import DecoderConfig
from stoker.models.rotary import Rotary, describe_rotary, rope_type

Activation = Literal["silu", "gelu", "gelu_tanh"]
_ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
_UNIMPLEMENTED = (
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "quantization_config",
    "use_bidirectional_attention",
)
LARGEST_HEAD, _WIDEST_MATRIX = 2**12, 2**20
"""Far beyond any model's, and within what the kernels take once they are padded."""
SLIDING, FULL = "sliding_attention", "full_attention"


@dataclass(frozen=True, slots=True)
class Layer:
    rotary: Rotary | None
    window: int | None
    """How many tokens each one attends to, counting itself."""


@dataclass(frozen=True, slots=True)
class Architecture:
    layers: tuple[Layer, ...]
    vocabulary: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_size: int
    context: int
    epsilon: float
    activation: Activation
    tied_head: bool
    attention_scale: float
    embedding_scale: float = 1.0
    residual_scale: float = 1.0
    logit_scale: float = 1.0
    norm_offset: float = 0.0
    head_norms: bool = False
    """Queries and keys are normalised head by head."""
    output_norms: bool = False
    """Attention and the MLP are normalised on the way out as well as in."""


def describe(config: Json, context: int | None) -> Architecture:
    """Reads a config.json of transformers 4 or 5. Refuses by name what is not implemented."""
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in _FAMILIES:
        raise UnsupportedModelError(
            f"The architecture {kind!r} is not one that Stoker implements ({', '.join(_FAMILIES)})."
        )
    for key in _UNIMPLEMENTED:
        if config.get(key):
            raise UnsupportedModelError(f"The config sets {key!r}, which is not implemented.")
    return _FAMILIES[kind](config, context)


def _read(config: Json, **defaults: object) -> DecoderConfig:
    """`defaults` are what transformers takes for keys left out, where that differs from Llama."""
    return DecoderConfig.parse(defaults | config, "config.json")


def _decoder(
    config: DecoderConfig, context: int | None, slides: Callable[[int], bool] = lambda _: False
) -> Architecture:
    """The Llama-like stack. `slides` tells the windowed layers where the config does not."""
    heads, window = config.num_attention_heads, config.sliding_window or None
    head_size = config.head_dim or config.hidden_size // heads
    _check_sizes(config, head_size)
    kinds = config.layer_types or [
        SLIDING if window and slides(index) else FULL for index in range(config.num_hidden_layers)
    ]
    if unknown := set(kinds) - {SLIDING, FULL}:
        raise UnsupportedModelError(f"The layer type {unknown.pop()!r} is not implemented.")
    activation = config.hidden_activation or config.hidden_act
    if activation not in _ACTIVATIONS:
        raise UnsupportedModelError(f"The activation {activation!r} is not implemented.")
    try:
        rotaries = {
            kind: describe_rotary(config.rope(kind), head_size, context) for kind in set(kinds)
        }
        trained_context = _trained_context(config.rope(FULL), context)
    except KeyError as error:
        raise ModelError(f"config.json: the rope scaling lacks {error}. Add it.") from None
    except (ArithmeticError, ValueError) as error:
        raise ModelError(f"config.json: the rope scaling does not work out ({error}).") from None
    return Architecture(
        layers=tuple(Layer(rotaries[kind], window if kind == SLIDING else None) for kind in kinds),
        vocabulary=config.vocab_size,
        width=config.hidden_size,
        mlp_width=config.intermediate_size,
        heads=heads,
        kv_heads=config.num_key_value_heads or heads,
        head_size=head_size,
        context=trained_context,
        epsilon=config.rms_norm_eps,
        activation=_ACTIVATIONS[activation],
        tied_head=config.tie_word_embeddings,
        attention_scale=head_size**-0.5,
    )


def _check_sizes(config: DecoderConfig, head_size: int) -> None:
    heads = config.num_attention_heads
    if not head_size:
        raise ModelError("config.json: num_attention_heads is larger than hidden_size.")
    if heads % (config.num_key_value_heads or heads):
        raise ModelError(
            f"config.json: num_attention_heads is {heads}, and should be a multiple of "
            f"num_key_value_heads, which is {config.num_key_value_heads}."
        )
    if head_size > LARGEST_HEAD:
        raise UnsupportedModelError(f"Heads of {head_size:,} channels are not implemented.")
    if (inputs := max(config.intermediate_size, heads * head_size)) > _WIDEST_MATRIX:
        raise UnsupportedModelError(f"Matrices of {inputs:,} inputs are not implemented.")


def _trained_context(rope: Json, asked: int | None) -> int:
    longest, original = rope["max_position_embeddings"], rope["original_max_position_embeddings"]
    if rope_type(rope) == "longrope" and asked is None:
        return int(original)  # The long factors cost quality on short texts, so they are opt-in.
    if rope_type(rope) == "yarn":
        return int(max(longest, original * rope["factor"]))
    return int(longest)


def _llama(stored: Json, context: int | None) -> Architecture:
    return _decoder(_read(stored), context)


def _mistral(stored: Json, context: int | None) -> Architecture:
    config = _read(
        stored, max_position_embeddings=131_072, num_key_value_heads=8, sliding_window=4096
    )
    return _decoder(config, context, slides=lambda _: True)


def _phi3(stored: Json, context: int | None) -> Architecture:
    """It differs from Mistral only in the grouping of its tensors, which `tensors` evens out."""
    config = _read(
        stored,
        max_position_embeddings=4096,
        original_max_position_embeddings=4096,
        rms_norm_eps=1e-5,
    )
    return _decoder(config, context, slides=lambda _: True)


def _qwen2(stored: Json, context: int | None) -> Architecture:
    config = _read(
        stored, max_position_embeddings=32_768, num_key_value_heads=32, sliding_window=4096
    )
    return _decoder(
        config,
        context,
        slides=lambda index: config.use_sliding_window and index >= config.max_window_layers,
    )


def _qwen3(stored: Json, context: int | None) -> Architecture:
    return replace(_qwen2({"head_dim": 128} | stored, context), head_norms=True)


def _granite(stored: Json, context: int | None) -> Architecture:
    config = _read(stored)
    return replace(
        _decoder(config, context),
        attention_scale=config.attention_multiplier,
        embedding_scale=config.embedding_multiplier,
        residual_scale=config.residual_multiplier,
        logit_scale=1 / config.logits_scaling,
    )


def _gemma3(stored: Json, context: int | None) -> Architecture:
    config = _read(
        stored,
        head_dim=256,
        hidden_activation="gelu_pytorch_tanh",
        max_position_embeddings=131_072,
        num_attention_heads=8,
        num_key_value_heads=4,
        rope_theta=1e6,
        sliding_window=4096,
        tie_word_embeddings=True,
        vocab_size=262_208,
    )
    if not config.rope_parameters:
        config.rope_parameters = {
            FULL: config.rope_scaling,
            SLIDING: {"rope_theta": config.rope_local_base_freq},
        }
    period = config.sliding_window_pattern
    return replace(
        _decoder(config, context, slides=lambda index: (index + 1) % period != 0),
        attention_scale=config.query_pre_attn_scalar**-0.5,
        embedding_scale=config.hidden_size**0.5,
        norm_offset=1.0,
        head_norms=True,
        output_norms=True,
    )


def _smollm3(stored: Json, context: int | None) -> Architecture:
    config = _read(
        stored,
        max_position_embeddings=32_768,
        num_key_value_heads=4,
        rope_theta=2e6,
        tie_word_embeddings=True,
    )

    def turns(index: int) -> bool:
        if index < len(config.no_rope_layers):
            return config.no_rope_layers[index]  # Despite the name, 1 marks a layer that has rope.
        return (index + 1) % config.no_rope_layer_interval != 0

    stack = _decoder(
        config, context, slides=lambda index: config.use_sliding_window and not turns(index)
    )
    layers = (
        layer if turns(index) else replace(layer, rotary=None)
        for index, layer in enumerate(stack.layers)
    )
    return replace(stack, layers=tuple(layers))


_FAMILIES: dict[str, Callable[[Json, int | None], Architecture]] = {
    "llama": _llama,
    "mistral": _mistral,
    "qwen2": _qwen2,
    "qwen3": _qwen3,
    "gemma3_text": _gemma3,
    "phi3": _phi3,
    "granite": _granite,
    "smollm3": _smollm3,
}
