"""Rotary position embeddings: from a config's parameters to frequencies."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import UnsupportedModelError
from stoker.core.requests import Json


@dataclass(frozen=True, slots=True)
class Rotary:
    frequencies: tuple[float, ...]
    """One for each pair of channels that turns. Further channels of a head pass unchanged."""
    amplitude: float = 1.0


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
    for key in ("mscale", "mscale_all_dim"):
        if rope.get(key):
            raise UnsupportedModelError(f"The YaRN parameter {key!r} is not implemented.")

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
    return _blend(plain, rope["factor"], kept), 1 + 0.1 * math.log(max(rope["factor"], 1))


def _longrope(
    plain: NDArray[np.float64], rope: Json, context: int | None
) -> tuple[NDArray[np.float64], float]:
    # transformers changes factors once a text outgrows the original length, which would void the
    # KV cache. So the context that the server was started with chooses them once.
    original = rope["original_max_position_embeddings"]
    factors = rope["long_factor" if (context or 0) > original else "short_factor"]
    stretch = max(rope.get("factor") or rope["max_position_embeddings"] / original, 1)
    return plain / np.array(factors), math.sqrt(1 + math.log(stretch) / math.log(original))
