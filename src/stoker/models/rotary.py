"""Rotary position embeddings: from a config's parameters to frequencies."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import UnsupportedModelError
from stoker.core.requests import Json


@dataclass(frozen=True, slots=True)
class Rotary:
    frequencies: tuple[float, ...]
    """One for each pair of channels that turns. Further channels of a head pass unchanged."""
    amplitude: float = 1.0
    growth: tuple[float, int] | None = None
    """A rate and a period: the amplitude grows by `rate * log(1 + position // period)`."""


def describe_rotary(rope: Json, head_size: int, context: int | None) -> Rotary:
    """`rope` is transformers' `rope_parameters`, with the config's lengths filled in."""
    size = int(head_size * rope.get("partial_rotary_factor", 1.0))
    plain = float(rope["rope_theta"]) ** -(np.arange(0, size, 2) / size)
    amplitude = 1.0
    match kind := rope_type(rope):
        case "default":
            frequencies = plain
        case "linear":
            frequencies = plain / rope["factor"]
        case "proportional":  # The channels that do not turn lie among the others.
            turning = np.arange(0, head_size, 2) < size // 2 * 2
            frequencies = turning * float(rope["rope_theta"]) ** -(
                np.arange(0, head_size, 2) / head_size
            )
            frequencies /= rope.get("factor", 1)
        case "llama3":
            frequencies = _llama3(plain, rope)
        case "yarn":
            frequencies, amplitude = _yarn(plain, rope)
        case "longrope":
            frequencies, amplitude = _longrope(plain, rope, context)
        case _:
            raise UnsupportedModelError(f"The rope scaling type {kind!r} is not implemented.")
    if 2 * len(frequencies) > head_size:
        raise ValueError(f"it turns {2 * len(frequencies)} of a head's {head_size} channels")
    return Rotary(tuple(frequencies.tolist()), rope.get("attention_factor") or amplitude)


def query_rotary(rotary: Rotary, rope: Json) -> Rotary | None:
    """Ministral 3 makes queries longer at later positions, which keeps attention sharp."""
    if not (rate := rope.get("llama_4_scaling_beta")):
        return None
    if rope.get("partial_rotary_factor", 1) != 1:
        raise UnsupportedModelError("'llama_4_scaling_beta' is not implemented for partial rope.")
    return replace(rotary, growth=(rate, rope["original_max_position_embeddings"]))


def rope_type(rope: Json) -> str:
    return str(rope.get("rope_type") or rope.get("type") or "default")


def _blend(
    plain: NDArray[np.float64], factor: float, kept: NDArray[np.float64]
) -> NDArray[np.float64]:
    kept = kept.clip(0, 1)
    return plain * kept + plain / factor * (1 - kept)


def _llama3(plain: NDArray[np.float64], rope: Json) -> NDArray[np.float64]:
    turns = plain * rope["original_max_position_embeddings"] / (2 * math.pi)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    # With no band between the two, the blend is a step.
    return _blend(plain, rope["factor"], (turns - low) / max(high - low, 1e-9))


def _yarn(plain: NDArray[np.float64], rope: Json) -> tuple[NDArray[np.float64], float]:
    factor = rope.get("factor") or _stretch(rope)

    def amplitude(weight: float = 1) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    def pair_that_turns(turns: float) -> float:
        period = rope["original_max_position_embeddings"] / (turns * 2 * math.pi)
        return len(plain) * math.log(period) / math.log(rope["rope_theta"])

    first, last = (
        pair_that_turns(rope.get("beta_fast", 32)),
        pair_that_turns(rope.get("beta_slow", 1)),
    )
    if rope.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(plain) - 1)
    kept = 1 - (np.arange(len(plain), dtype=np.float64) - first) / max(last - first, 0.001)
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        ratio = amplitude(rope["mscale"]) / amplitude(rope["mscale_all_dim"])
        return _blend(plain, factor, kept), ratio
    return _blend(plain, factor, kept), amplitude()


def _stretch(rope: Json) -> float:
    return float(rope["max_position_embeddings"] / rope["original_max_position_embeddings"])


def _longrope(
    plain: NDArray[np.float64], rope: Json, context: int | None
) -> tuple[NDArray[np.float64], float]:
    # transformers changes factors once a text outgrows the original length, which would void the
    # KV cache. So the context that the server was started with chooses them once.
    original = rope["original_max_position_embeddings"]
    factors = rope["long_factor" if (context or 0) > original else "short_factor"]
    stretch = max(rope.get("factor") or _stretch(rope), 1)
    return plain / np.array(factors), math.sqrt(1 + math.log(stretch) / math.log(original))
