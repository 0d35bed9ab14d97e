"""Each family's vision, from its config.json and its image processor's settings."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

from pydantic import Field, NonNegativeInt

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.images import Tile
from stoker.core.requests import Json
from stoker.formats.documents import JsonDocument
from stoker.formats.model_config import Count
from stoker.formats.vision_config import ProcessorConfig, TowerConfig
from stoker.models.architectures import text_config
from stoker.models.rotary import Rotary, describe_rotary
from stoker.models.stack import ACTIVATIONS, require_multiple
from stoker.models.vision.description import Projector, Tower, Vision
from stoker.models.vision.tiling import GridTiler, PanAndScanTiler, ScalingTiler, Tiler

_LANCZOS, _BILINEAR, _BICUBIC = 1, 2, 3
_LONGEST_EDGE = 4096
_QWEN_TOWER = {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16}


class _Rope(JsonDocument):
    mrope_section: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] | None = None


class _Text(JsonDocument):
    hidden_size: Count
    rope_parameters: _Rope = _Rope()
    rope_scaling: _Rope = _Rope()


class _Config(JsonDocument):
    text_config: _Text
    vision_config: Json
    scale_factor: Annotated[int, Field(gt=0, le=16)] = 2
    mm_tokens_per_image: Annotated[int, Field(gt=0, le=4096)] = 256

    def tower(self, **defaults: object) -> TowerConfig:
        return TowerConfig.parse(defaults | self.vision_config, "config.json: vision_config")


def describe_vision(config: Json, processor: ProcessorConfig) -> Vision | None:
    """None for a model that has no tower, or is of another family."""
    family = FAMILIES.get(str(config.get("model_type")))
    if not (family and config.get("vision_config")):
        return None
    if not processor.do_resize:
        raise UnsupportedModelError("An image processor that does not resize is not implemented.")
    stored = config | {"text_config": text_config(config)}
    return family(_Config.parse(stored, "config.json"), processor)


def _idefics3(config: _Config, processor: ProcessorConfig) -> Vision:
    stored = config.tower(hidden_size=1152, num_attention_heads=16, patch_size=32)
    tower = _tower(config, stored, config.scale_factor, Projector(stored.num_hidden_layers))
    _require_side(stored, processor.max_image_size.longest_edge)
    longest = min(processor.size.longest_edge or 4 * stored.image_size, _LONGEST_EDGE)
    tiler = GridTiler(
        stored.image_size,
        _square(tower),
        longest if processor.do_image_splitting else None,
        _filter(processor, _LANCZOS),
    )
    return _vision(tiler, tower, processor)


def _gemma3(config: _Config, processor: ProcessorConfig) -> Vision:
    stored = config.tower()
    _require_side(stored, processor.size.height, processor.size.width)
    merge = stored.image_size // stored.patch_size // math.isqrt(config.mm_tokens_per_image)
    projector = Projector(stored.num_hidden_layers, pooled=True, token_norm="rms")
    tower = _tower(config, stored, max(merge, 1), projector)
    tiler = PanAndScanTiler(
        stored.image_size,
        _square(tower),
        _filter(processor, _BILINEAR),
        processor.do_pan_and_scan,
        processor.pan_and_scan_min_crop_size,
        processor.pan_and_scan_max_num_crops,
        processor.pan_and_scan_min_ratio_to_activate,
    )
    return replace(_vision(tiler, tower, processor), two_way=True)


def _qwen3_vl(config: _Config, processor: ProcessorConfig) -> Vision:
    stored = config.tower(**_QWEN_TOWER, deepstack_visual_indexes=[8, 16, 24])
    layers = sorted({at for at in stored.deepstack_visual_indexes if at < stored.num_hidden_layers})
    if layers != stored.deepstack_visual_indexes[: len(layers)]:
        raise UnsupportedModelError("deepstack_visual_indexes out of order are not implemented.")
    deepstack = (Projector(at + 1, patch_norm=False, token_norm="layer", mlp=True) for at in layers)
    return _qwen(config, stored, processor, (24, 20, 20), *deepstack)


def _qwen3_5(config: _Config, processor: ProcessorConfig) -> Vision:
    return _qwen(config, config.tower(**_QWEN_TOWER), processor, (11, 11, 10))


def _qwen(
    config: _Config,
    stored: TowerConfig,
    processor: ProcessorConfig,
    usual_sections: tuple[int, int, int],
    *deepstack: Projector,
) -> Vision:
    last, text = Projector(stored.num_hidden_layers, mlp=True), config.text_config
    tower = _tower(config, stored, stored.spatial_merge_size, last, *deepstack)
    rope = {"rope_theta": stored.rope_parameters.rope_theta}
    one_axis = describe_rotary(rope, tower.head_size // 4 * 2, None).frequencies
    tower = replace(
        tower, grid=math.isqrt(stored.num_position_embeddings), rotary=Rotary(one_axis * 2)
    )
    tiler = ScalingTiler(
        tower.patch * tower.merge,
        processor.min_pixels or processor.size.shortest_edge or 256**2,
        processor.max_pixels or processor.size.longest_edge or _LONGEST_EDGE**2,
        _filter(processor, _BICUBIC),
    )
    sections = text.rope_parameters.mrope_section or text.rope_scaling.mrope_section
    return replace(_vision(tiler, tower, processor), sections=sections or usual_sections)


def _tower(config: _Config, stored: TowerConfig, merge: int, *projectors: Projector) -> Tower:
    if stored.hidden_act not in ACTIVATIONS:
        raise UnsupportedModelError(f"The activation {stored.hidden_act!r} is not implemented.")
    width, heads = stored.hidden_size, stored.num_attention_heads
    require_multiple("the vision tower's hidden_size", width, "its number of heads", heads)
    return Tower(
        layers=stored.num_hidden_layers,
        width=width,
        heads=heads,
        mlp_width=stored.intermediate_size,
        activation=ACTIVATIONS[stored.hidden_act],
        epsilon=stored.layer_norm_eps,
        patch=stored.patch_size,
        merge=merge,
        grid=stored.image_size // stored.patch_size,
        projectors=projectors,
        output_width=config.text_config.hidden_size,
    )


def _square(tower: Tower) -> Tile:
    side, rest = divmod(tower.grid, tower.merge)
    if rest or not 0 < side <= 64:
        raise ModelError(
            f"config.json: {tower.grid} patches a side cannot be merged {tower.merge} at a time."
        )
    return Tile(side, side)


def _require_side(stored: TowerConfig, *sides: int | None) -> None:
    for side in (each for each in sides if each not in (None, stored.image_size)):
        raise UnsupportedModelError(
            f"The image processor makes tiles of {side} pixels, and the vision tower takes "
            f"{stored.image_size}. Make the two agree."
        )


def _filter(processor: ProcessorConfig, usual: int) -> int:
    return usual if processor.resample is None else processor.resample


def _vision(tiler: Tiler, tower: Tower, processor: ProcessorConfig) -> Vision:
    scale = processor.rescale_factor if processor.do_rescale else 1
    if not processor.do_normalize:
        return Vision(tiler, tower, scale, (0, 0, 0), (1, 1, 1))
    return Vision(tiler, tower, scale, processor.image_mean, processor.image_std)


FAMILIES: dict[str, Callable[[_Config, ProcessorConfig], Vision]] = {
    "gemma3": _gemma3,
    "idefics3": _idefics3,
    "qwen3_5": _qwen3_5,
    "qwen3_5_moe": _qwen3_5,
    "qwen3_vl": _qwen3_vl,
    "smolvlm": _idefics3,
}
