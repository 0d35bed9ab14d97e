"""Each architecture, as a small description from which any back end can build it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.requests import Json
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
_SLIDING, _FULL = "sliding_attention", "full_attention"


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
    family = _FAMILIES.get(config.get("model_type", ""))
    if family is None:
        raise UnsupportedModelError(
            f"The architecture {config.get('model_type')!r} is not one that Stoker "
            f"implements ({', '.join(_FAMILIES)})."
        )
    for key in _UNIMPLEMENTED:
        if config.get(key):
            raise UnsupportedModelError(f"The config sets {key!r}, which is not implemented.")
    try:
        return family(config, context)
    except KeyError as error:
        raise ModelError(f"config.json lacks {error}. Download the model again.") from None


def _decoder(config: Json, context: int | None, slides: Callable[[int], bool]) -> Architecture:
    """The Llama-like stack. `slides` tells the windowed layers where the config does not."""
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    window = config.get("sliding_window")
    kinds = config.get("layer_types") or [
        _SLIDING if window and slides(index) else _FULL
        for index in range(config["num_hidden_layers"])
    ]
    if unknown := set(kinds) - {_SLIDING, _FULL}:
        raise UnsupportedModelError(f"The layer type {unknown.pop()!r} is not implemented.")
    rotaries = {
        kind: describe_rotary(_rope(config, kind), head_size, context) for kind in set(kinds)
    }
    activation = config.get("hidden_activation") or config.get("hidden_act", "silu")
    if activation not in _ACTIVATIONS:
        raise UnsupportedModelError(f"The activation {activation!r} is not implemented.")
    return Architecture(
        layers=tuple(Layer(rotaries[kind], window if kind == _SLIDING else None) for kind in kinds),
        vocabulary=config["vocab_size"],
        width=config["hidden_size"],
        mlp_width=config["intermediate_size"],
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        head_size=head_size,
        context=_trained_context(_rope(config, _FULL), context),
        epsilon=config.get("rms_norm_eps", 1e-6),
        activation=_ACTIVATIONS[activation],
        tied_head=config.get("tie_word_embeddings", False),
        attention_scale=head_size**-0.5,
    )


def _rope(config: Json, layer_kind: str) -> Json:
    parameters: Json = config.get("rope_parameters") or config.get("rope_scaling") or {}
    parameters = parameters.get(layer_kind, parameters)
    longest = config["max_position_embeddings"]
    return {
        "rope_theta": config.get("rope_theta", 10_000),
        "partial_rotary_factor": config.get("partial_rotary_factor") or 1.0,
        "max_position_embeddings": longest,
        "original_max_position_embeddings": config.get("original_max_position_embeddings", longest),
        **{key: value for key, value in parameters.items() if value is not None},
    }


def _trained_context(rope: Json, asked: int | None) -> int:
    longest, original = rope["max_position_embeddings"], rope["original_max_position_embeddings"]
    if rope_type(rope) == "longrope" and asked is None:
        return int(original)  # The long factors cost quality on short texts, so they are opt-in.
    if rope_type(rope) == "yarn":
        return int(max(longest, original * rope["factor"]))
    return int(longest)


def _llama(config: Json, context: int | None) -> Architecture:
    return _decoder(config, context, slides=lambda _: False)


def _mistral(config: Json, context: int | None) -> Architecture:
    return _decoder(config, context, slides=lambda _: True)


def _qwen2(config: Json, context: int | None) -> Architecture:
    def slides(index: int) -> bool:
        return bool(config.get("use_sliding_window")) and index >= config["max_window_layers"]

    return _decoder(config, context, slides)


def _qwen3(config: Json, context: int | None) -> Architecture:
    return replace(_qwen2(config, context), head_norms=True)


def _granite(config: Json, context: int | None) -> Architecture:
    return replace(
        _llama(config, context),
        attention_scale=config.get("attention_multiplier", 1.0),
        embedding_scale=config.get("embedding_multiplier", 1.0),
        residual_scale=config.get("residual_multiplier", 1.0),
        logit_scale=1 / config.get("logits_scaling", 1.0),
    )


def _gemma3(config: Json, context: int | None) -> Architecture:
    ropes = {
        _FULL: {"rope_theta": config.get("rope_theta", 1e6), **(config.get("rope_scaling") or {})},
        _SLIDING: {"rope_theta": config.get("rope_local_base_freq", 10_000)},
    }
    config = {"tie_word_embeddings": True, "rope_parameters": ropes, **config}
    period = config.get("sliding_window_pattern", 6)
    return replace(
        _decoder(config, context, slides=lambda index: (index + 1) % period != 0),
        attention_scale=config["query_pre_attn_scalar"] ** -0.5,
        embedding_scale=config["hidden_size"] ** 0.5,
        norm_offset=1.0,
        head_norms=True,
        output_norms=True,
    )


def _smollm3(config: Json, context: int | None) -> Architecture:
    period = config.get("no_rope_layer_interval", 4)
    turns = config.get("no_rope_layers") or [  # Despite the name, 1 marks a layer that has rope.
        (index + 1) % period != 0 for index in range(config["num_hidden_layers"])
    ]
    stack = _decoder(
        {"tie_word_embeddings": True, **config},
        context,
        slides=lambda index: bool(config.get("use_sliding_window")) and not turns[index],
    )
    layers = (
        layer if turns[index] else replace(layer, rotary=None)
        for index, layer in enumerate(stack.layers)
    )
    return replace(stack, layers=tuple(layers))


_FAMILIES: dict[str, Callable[[Json, int | None], Architecture]] = {
    "llama": _llama,
    "mistral": _mistral,
    "qwen2": _qwen2,
    "qwen3": _qwen3,
    "gemma3_text": _gemma3,
    "phi3": _mistral,  # Only the grouping of its tensors differs, which `tensors` evens out.
    "granite": _granite,
    "smollm3": _smollm3,
}
