"""Whisper's tensors, under transformers' names."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from stoker.core.errors import ModelError
from stoker.core.models import Format
from stoker.formats.checkpoint import Checkpoint
from stoker.formats.ctranslate2 import ConvertedWhisper
from stoker.formats.whisper_config import WhisperConfig
from stoker.models.tensor_shapes import Shape

WhisperTensors: TypeAlias = Checkpoint | ConvertedWhisper

ENCODER, DECODER = "model.encoder", "model.decoder"
EMBEDDING, HEAD = f"{DECODER}.embed_tokens", "proj_out"
TAPS = 3
"""Of each of the two convolutions. The second has a stride of 2."""
EPSILON = 1e-5


def layers_of(model: WhisperConfig, side: str) -> list[str]:
    count = model.encoder_layers if side == ENCODER else model.decoder_layers
    return [f"{side}.layers.{index}" for index in range(count)]


def tensor_shapes(model: WhisperConfig) -> Iterator[tuple[str, Shape]]:
    """With a head that is tied to the embedding."""
    width = model.d_model
    yield from _module(f"{ENCODER}.conv1", width, model.num_mel_bins, TAPS)
    yield from _module(f"{ENCODER}.conv2", width, width, TAPS)
    yield f"{EMBEDDING}.weight", (model.vocab_size, width)
    for side, positions, inner, attentions in (
        (ENCODER, model.max_source_positions, model.encoder_ffn_dim, ["self_attn"]),
        (DECODER, model.max_target_positions, model.decoder_ffn_dim, ["self_attn", "encoder_attn"]),
    ):
        yield f"{side}.embed_positions.weight", (positions, width)
        yield from _module(f"{side}.layer_norm", width)
        for layer in layers_of(model, side):
            for attention in attentions:
                yield from _module(f"{layer}.{attention}_layer_norm", width)
                yield f"{layer}.{attention}.k_proj.weight", (width, width)
                for part in ("q", "v", "out"):
                    yield from _module(f"{layer}.{attention}.{part}_proj", width, width)
            yield from _module(f"{layer}.final_layer_norm", width)
            yield from _module(f"{layer}.fc1", inner, width)
            yield from _module(f"{layer}.fc2", width, inner)


def open_whisper(folder: Path, kind: Format, model: WhisperConfig) -> WhisperTensors:
    """Raises unless the weights are those that the config describes."""
    stored = ConvertedWhisper(folder) if kind == "ctranslate2" else Checkpoint(folder)
    head = [(f"{HEAD}.weight", (model.vocab_size, model.d_model))]
    for name, shape in (*tensor_shapes(model), *(head if has_own_head(stored) else ())):
        if (found := stored.shapes.get(name)) != shape:
            problem = f"has the shape {found}, not {shape}" if found else "is missing"
            raise ModelError(
                f"The weights in {folder} do not fit its config.json: {name} {problem}. Take both "
                "from the same model."
            )
        if not stored.holds_floats(name):
            raise ModelError(
                f"{name} in {folder} is stored as {stored.types[name]}. Name the original model, "
                "which Stoker quantises itself."
            )
    return stored


def has_own_head(stored: WhisperTensors) -> bool:
    return f"{HEAD}.weight" in stored.shapes


def _module(name: str, *shape: int) -> Iterator[tuple[str, Shape]]:
    yield f"{name}.weight", shape
    yield f"{name}.bias", shape[:1]
