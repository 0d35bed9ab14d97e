"""A GGUF file's architecture. Its keys are put in config.json's words, and described from there."""

from dataclasses import replace

import numpy as np

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_config import GgufConfig, LocalRopeConfig
from stoker.formats.gguf_data import FLOAT_TYPES, dequantise, read_rows
from stoker.formats.model_config import LEAST_DIVISOR
from stoker.models.architectures import GGUF_FAMILIES, describe
from stoker.models.gguf_family import GgufFamily
from stoker.models.layers import Architecture, Attention, DeltaNet, Mixer
from stoker.models.rotary import Rotary
from stoker.models.stack import LARGEST_HEAD

ROPE_FACTORS = ("rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight")
"""Tensors that belong to the description. Each divides the rotary frequencies."""
_LLAMA3, _SHORT, _LONG = ROPE_FACTORS


def describe_gguf(file: Gguf, context: int | None) -> Architecture:
    """Refuses by name what is not implemented."""
    if not (family := GGUF_FAMILIES.get(file.architecture)):
        raise UnsupportedModelError(
            f"The architecture {file.architecture!r} is not one that Stoker implements "
            f"({', '.join(GGUF_FAMILIES)})."
        )
    config = family.config.of(file)
    head_size, channels = _head_sizes(file, config, family)
    common = {
        "model_type": family.model_type,
        "vocab_size": _vocabulary(file),
        "hidden_size": config.embedding_length,
        "intermediate_size": config.feed_forward_length,
        "num_hidden_layers": config.block_count,
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.kv_heads or config.heads,
        "head_dim": head_size,
        "max_position_embeddings": config.context_length,
        "rms_norm_eps": config.epsilon,
        "tie_word_embeddings": "output.weight" not in file.tensors,
        # The half keeps rounding from losing a channel.
        "partial_rotary_factor": min((channels + 0.5) / head_size, 1),
        "rope_parameters": _rope(config),
    }
    try:
        model = describe(common | family.own_keys(config, common, file), context)
    except UnsupportedModelError:
        raise
    except ModelError as error:
        cause = str(error).removeprefix("config.json: ").removesuffix(".")
        raise _inconsistent(file, f"in the words of a config.json, {cause}") from None
    factors = _rope_factors(file, config, channels // 2, context)
    model = model.with_mixers(lambda _, mixer: _as_converted(mixer, config, factors))
    return replace(model, norm_offset=0.0)  # The converter has added it.


def _head_sizes(file: Gguf, config: GgufConfig, family: GgufFamily) -> tuple[int, int]:
    """A head's channels, and how many of them turn."""
    usual = config.embedding_length // config.heads
    size = config.key_length or usual
    channels = config.rope_channels or size
    if config.heads % (config.kv_heads or 1):
        raise _inconsistent(file, f"{config.heads} heads cannot share {config.kv_heads} KV heads")
    if not 0 < channels <= size <= LARGEST_HEAD or channels % 2:
        raise _inconsistent(file, f"rope cannot turn {channels} of a head's {size} channels")
    if (config.value_length or usual) != size:
        raise UnsupportedModelError(
            "'attention.value_length' differs from the keys' length, which is not implemented."
        )
    if family.interleaved and channels < size:
        raise UnsupportedModelError(
            f"'rope.dimension_count' is part of a head, which is not implemented for "
            f"{file.architecture}."
        )
    return size, channels


def _vocabulary(file: Gguf) -> int:
    """The tokenizer may have more tokens, such as one that stands for an image."""
    embedding = file.tensors.get("token_embd.weight")
    if not embedding or len(embedding.shape) != 2 or embedding.shape[0] >= 2**31:
        raise _inconsistent(file, "it lacks the matrix token_embd.weight")
    return embedding.shape[0]


def _rope(config: GgufConfig) -> Json:
    """LongRoPE is linear here, since its factors and its amplitude are stored ready to use."""
    kind, factor = config.rope_type, config.rope_factor or config.old_rope_factor or 1
    return {
        "rope_type": {"none": "default", "longrope": "linear"}.get(kind, kind),
        "rope_theta": config.rope_base,
        "factor": factor,
        "original_max_position_embeddings": config.original_context or config.context_length,
        "beta_fast": config.beta_fast,
        "beta_slow": config.beta_slow,
    }


def _rope_factors(file: Gguf, config: GgufConfig, pairs: int, context: int | None) -> list[float]:
    """As in llama.cpp, the context chooses between LongRoPE's two sets."""
    is_long = (context or config.context_length) > (config.original_context or 2**31)
    name = _LLAMA3 if _LLAMA3 in file.tensors else _LONG if is_long else _SHORT
    if not (tensor := file.tensors.get(name)):
        if config.rope_type == "longrope" or file.tensors.keys() & ROPE_FACTORS:
            raise UnsupportedModelError(f"LongRoPE without {name} is not implemented.")
        return [1.0] * pairs
    if tensor.shape == (pairs,) and tensor.type in FLOAT_TYPES:
        factors: list[float] = dequantise(read_rows(tensor), tensor.type).ravel().tolist()
        if all(LEAST_DIVISOR <= factor < np.inf for factor in factors):
            return factors
    raise _inconsistent(file, f"{name} should hold {pairs} positive floats")


def _as_converted(mixer: Mixer, config: GgufConfig, factors: list[float]) -> Json:
    """The changes that no config.json could describe."""
    if not isinstance(mixer, Attention):
        return {"tiled": True} if isinstance(mixer, DeltaNet) else {}
    if mixer.window and isinstance(config, LocalRopeConfig):
        return {}

    def rescaled(rotary: Rotary | None) -> Rotary | None:
        return rotary and replace(
            rotary,
            frequencies=tuple(np.divide(rotary.frequencies, factors).tolist()),
            amplitude=rotary.amplitude * config.rope_amplitude,
        )

    return {"rotary": rescaled(mixer.rotary), "query_rotary": rescaled(mixer.query_rotary)}


def _inconsistent(file: Gguf, cause: str) -> ModelError:
    return ModelError(f"{file.parts[0]} is damaged: {cause}. Take another conversion of it.")
