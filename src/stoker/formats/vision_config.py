"""What a model's JSON files say about its vision tower, and about how it takes images."""

# ruff: noqa: RUF012  (Pydantic copies mutable defaults.)

from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, BeforeValidator, Field, PositiveFloat

from stoker.core.requests import Json
from stoker.formats.documents import JsonDocument
from stoker.formats.files import read_json
from stoker.formats.model_config import Count, Divisor, Size

Edge = Annotated[int, Field(gt=0, le=4096)]
"""In pixels."""
_FOR_EACH_CHANNEL = BeforeValidator(
    lambda value: [value] * 3 if isinstance(value, int | float) else value
)


class _Rope(JsonDocument):
    rope_theta: Divisor = 10_000


class TowerConfig(JsonDocument):
    """`vision_config`, with transformers' defaults for SigLIP."""

    hidden_size: Count = 768
    intermediate_size: Annotated[int, Field(gt=0, le=2**16)] = 3072
    num_hidden_layers: Count = Field(
        12, validation_alias=AliasChoices("depth", "num_hidden_layers")
    )
    num_attention_heads: Count = Field(
        12, validation_alias=AliasChoices("num_heads", "num_attention_heads")
    )
    hidden_act: str = "gelu_pytorch_tanh"
    layer_norm_eps: PositiveFloat = 1e-6
    image_size: Edge = 224
    patch_size: Edge = 16

    spatial_merge_size: Annotated[int, Field(gt=0, le=16)] = 2
    temporal_patch_size: Count = 2
    num_position_embeddings: Size = 2304
    deepstack_visual_indexes: list[Annotated[int, Field(ge=0)]] = []
    rope_parameters: _Rope = _Rope()


class _Edges(JsonDocument):
    shortest_edge: Size | None = None
    longest_edge: Size | None = None
    height: Size | None = None
    width: Size | None = None


class ProcessorConfig(JsonDocument):
    """What is None has a default that depends on the family."""

    image_mean: Annotated[tuple[float, float, float], _FOR_EACH_CHANNEL] = (0.5, 0.5, 0.5)
    image_std: Annotated[tuple[Divisor, Divisor, Divisor], _FOR_EACH_CHANNEL] = (0.5, 0.5, 0.5)
    do_normalize: bool = True
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    do_resize: bool = True
    resample: Annotated[int, Field(ge=0, le=5)] | None = None
    """One of Pillow's filters."""
    size: _Edges = _Edges()
    max_image_size: _Edges = _Edges()
    do_image_splitting: bool = True
    min_pixels: Size | None = None
    max_pixels: Size | None = None
    do_pan_and_scan: bool = False
    pan_and_scan_min_crop_size: Size = 256
    pan_and_scan_max_num_crops: Annotated[int, Field(gt=0, le=64)] = 4
    pan_and_scan_min_ratio_to_activate: PositiveFloat = 1.2


def read_processor_config(folder: Path) -> ProcessorConfig:
    """transformers 5 saves it inside another file."""
    name = "processor_config.json"
    stored: Json | None = read_json(folder / name, optional=True).get("image_processor")
    if stored is None:
        stored = read_json(folder / (name := "preprocessor_config.json"), optional=True)
    return ProcessorConfig.parse(stored, name)
