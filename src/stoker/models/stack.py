"""The Llama-like stack of layers, from which every architecture's description starts."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.model_config import DecoderConfig
from stoker.models.layers import (
    Activation,
    Architecture,
    Attention,
    Experts,
    Layer,
    Mixer,
    Mlp,
)
from stoker.models.rotary import describe_rotary, query_rotary, rope_type

SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
LARGEST_HEAD, _WIDEST_MATRIX, _MOST_EXPERTS = 2**12, 2**20, 2**17
"""Far beyond any model's, and within what the kernels take once they are padded."""
ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}


def stack(
    config: DecoderConfig,
    context: int | None,
    kind_of: Callable[[int], str] = lambda _: FULL,
    mixers: Mapping[str, Mixer] = MappingProxyType({}),
) -> Architecture:
    """`kind_of` tells a layer's type where the config does not. `mixers` has those of other types
    than full and sliding attention, or overrides these."""
    kinds = config.layer_types or [kind_of(index) for index in range(config.num_hidden_layers)]
    if unknown := set(kinds) - {SLIDING, FULL, *mixers}:
        raise UnsupportedModelError(f"The layer type {unknown.pop()!r} is not implemented.")
    activation = config.hidden_activation or config.hidden_act
    if activation not in ACTIVATIONS:
        raise UnsupportedModelError(f"The activation {activation!r} is not implemented.")
    by_kind = {kind: mixers.get(kind) or attention(config, context, kind) for kind in set(kinds)}
    if not any(isinstance(mixer, Attention) for mixer in by_kind.values()):
        raise UnsupportedModelError("A model with no attention layer is not implemented.")
    dense = mlp(config.intermediate_size)
    return Architecture(
        layers=tuple(Layer(by_kind[kind], dense) for kind in kinds),
        vocabulary=config.vocab_size,
        width=config.hidden_size,
        context=_trained_context(config.rope(FULL), context),
        epsilon=config.rms_norm_eps,
        activation=ACTIVATIONS[activation],
        tied_head=config.tie_word_embeddings,
    )


def attention(config: DecoderConfig, context: int | None, kind: str = FULL) -> Attention:
    heads = config.num_attention_heads
    kv_heads, size = config.num_key_value_heads or heads, config.head_dim
    if not (size := size or config.hidden_size // heads):
        raise ModelError("config.json: num_attention_heads is larger than hidden_size.")
    require_multiple("num_attention_heads", heads, "num_key_value_heads", kv_heads)
    if size > LARGEST_HEAD:
        raise UnsupportedModelError(f"Heads of {size:,} channels are not implemented.")
    require_inputs(heads * size)
    rope = config.rope(kind)
    try:
        rotary = describe_rotary(rope, size, context)
    except KeyError as error:
        raise ModelError(f"config.json: the rope scaling lacks {error}. Add it.") from None
    except (ArithmeticError, ValueError) as error:
        raise ModelError(f"config.json: the rope scaling does not work out ({error}).") from None
    window = (config.sliding_window or None) if kind == SLIDING else None
    return Attention(
        heads, kv_heads, size, size**-0.5, rotary, window, query_rotary=query_rotary(rotary, rope)
    )


def mlp(width: int, *, scalar_gate: bool = False) -> Mlp:
    require_inputs(width)
    return Mlp(width, scalar_gate)


def with_experts(
    model: Architecture,
    experts: Experts,
    shared: Mlp | None = None,
    is_sparse: Callable[[int], bool] = lambda _: True,
) -> Architecture:
    if not 0 < experts.active <= experts.count:
        raise ModelError(
            f"config.json: a token cannot take {experts.active} of {experts.count} experts."
        )
    if (total := experts.count * len(model.layers)) > _MOST_EXPERTS:
        raise UnsupportedModelError(f"Models of {total:,} experts in all are not implemented.")
    require_inputs(experts.width)
    layers = (
        replace(layer, mlp=shared, experts=experts) if is_sparse(index) else layer
        for index, layer in enumerate(model.layers)
    )
    return replace(model, layers=tuple(layers))


def every(period: int, kind: str, others: str) -> Callable[[int], str]:
    """Layers in runs of `period`, each of which ends with one of this kind."""
    return lambda index: others if (index + 1) % period else kind


def require_multiple(name: str, value: int, of_name: str, of: int) -> None:
    if value % of:
        raise ModelError(
            f"config.json: {name} is {value}, and should be a multiple of {of_name}, which is {of}."
        )


def require_inputs(count: int) -> None:
    if count > _WIDEST_MATRIX:
        raise UnsupportedModelError(f"Matrices of {count:,} inputs are not implemented.")


def require_state_sizes(width: int, **head_sizes: int) -> None:
    """Recurrent layers are not padded. Every published model has such sizes."""
    for name, size in head_sizes.items():
        if size % 32 or not 0 < size <= 512:
            raise UnsupportedModelError(
                f"{name} is {size}. Only multiples of 32 up to 512 are implemented."
            )
    require_inputs(width)
    if width % 64:
        raise UnsupportedModelError(
            f"Recurrent layers are {width} wide. Only multiples of 64 are implemented."
        )


def _trained_context(rope: Json, asked: int | None) -> int:
    longest, original = rope["max_position_embeddings"], rope["original_max_position_embeddings"]
    if rope_type(rope) == "longrope" and asked is None:
        return int(original)  # The long factors cost quality on short texts, so they are opt-in.
    if rope_type(rope) == "yarn":
        return int(max(longest, original * rope.get("factor", 1)))
    return int(longest)
