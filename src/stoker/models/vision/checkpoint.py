"""Where a folder of safetensors keeps its vision tower."""

import re
from collections.abc import Callable

import numpy as np

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.formats.checkpoint import Checkpoint
from stoker.models.vision.description import Tower
from stoker.models.vision.tensors import (
    PATCHES,
    POSITIONS,
    Source,
    TowerTensors,
    weights_and_biases,
)

TOWER_MODULE = re.compile(
    r"(^|\.)(vision_tower|vision_model|visual|multi_modal_projector|connector)\."
)
_WRAPPER = re.compile(r"^(model\.)?(vision_tower\.(vision_model\.)?|vision_model\.|visual\.)?")
"""It differs between families, and between versions of transformers."""
_SPARE = re.compile(r"^head\.|\.(position_ids|inv_freq)$")
"""SigLIP's pooling, which no language model takes, and what follows from the config."""
_QWEN_PATCHES = "patch_embed.proj"


def tower_in(checkpoint: Checkpoint, tower: Tower) -> TowerTensors:
    stored = {_WRAPPER.sub("", name): name for name in checkpoint.shapes}
    shapes = {name: checkpoint.shapes[full] for name, full in stored.items()}
    if tower.rotary:
        frames = shapes.get(f"{_QWEN_PATCHES}.weight", ())[2:3] or (1,)
        sources = _qwen(tower, *frames)
    else:
        sources = _siglip(tower) | (_gemma3 if tower.projectors[0].pooled else _idefics3)()
    used = {name for source in sources.values() for name in source.stored}
    for name, full in stored.items():
        if name in used and not checkpoint.holds_floats(full):
            raise UnsupportedModelError(
                f"A vision tower that is stored as {checkpoint.types[full]} is not implemented."
            )
        if name not in used and TOWER_MODULE.search(full) and not _SPARE.search(name):
            raise ModelError(
                f"The weights in {checkpoint.folder} hold {full}, for which config.json has no "
                "place. Use the config that belongs to these weights."
            )
    return TowerTensors(
        tower,
        sources,
        shapes,
        lambda name: checkpoint.read(stored[name]),
        origin=checkpoint.folder,
        fingerprint=checkpoint.fingerprint,
    )


def _siglip(tower: Tower) -> dict[str, Source]:
    def layer(index: int) -> dict[str, str | tuple[str, ...]]:
        at = f"encoder.layers.{index}"
        return {
            "attention_norm": f"{at}.layer_norm1",
            "qkv_proj": tuple(f"{at}.self_attn.{part}_proj" for part in "qkv"),
            "o_proj": f"{at}.self_attn.out_proj",
            "mlp_norm": f"{at}.layer_norm2",
            "up_proj": f"{at}.mlp.fc1",
            "down_proj": f"{at}.mlp.fc2",
        }

    ends = {PATCHES: "embeddings.patch_embedding", "projectors.0.patch_norm": "post_layernorm"}
    positions = {f"{POSITIONS}.weight": Source(("embeddings.position_embedding.weight",))}
    return _layers(tower, layer) | weights_and_biases(ends) | positions


def _idefics3() -> dict[str, Source]:
    return {"projectors.0.out_proj.weight": Source(("connector.modality_projection.proj.weight",))}


def _gemma3() -> dict[str, Source]:
    at = "multi_modal_projector"
    return {
        "projectors.0.token_norm.weight": Source(
            (f"{at}.mm_soft_emb_norm.weight",), lambda weights: weights + 1
        ),
        "projectors.0.out_proj.weight": Source((f"{at}.mm_input_projection_weight",), np.transpose),
    }


def _qwen(tower: Tower, frames: int) -> dict[str, Source]:
    def layer(index: int) -> dict[str, str | tuple[str, ...]]:
        at = f"blocks.{index}"
        return {
            "attention_norm": f"{at}.norm1",
            "qkv_proj": f"{at}.attn.qkv",
            "o_proj": f"{at}.attn.proj",
            "mlp_norm": f"{at}.norm2",
            "up_proj": f"{at}.mlp.linear_fc1",
            "down_proj": f"{at}.mlp.linear_fc2",
        }

    modules = {PATCHES: _QWEN_PATCHES}
    for index in range(len(tower.projectors)):
        at = f"deepstack_merger_list.{index - 1}" if index else "merger"
        modules |= {
            f"projectors.{index}.{'token' if index else 'patch'}_norm": f"{at}.norm",
            f"projectors.{index}.up_proj": f"{at}.linear_fc1",
            f"projectors.{index}.out_proj": f"{at}.linear_fc2",
        }
    # A patch spans some frames of a video, and an image is the same in each.
    patches = Source((f"{_QWEN_PATCHES}.weight",), lambda weights: weights.sum(2), frames)
    others = {f"{PATCHES}.weight": patches, f"{POSITIONS}.weight": Source(("pos_embed.weight",))}
    return _layers(tower, layer) | weights_and_biases(modules) | others


def _layers(
    tower: Tower, modules_of: Callable[[int], dict[str, str | tuple[str, ...]]]
) -> dict[str, Source]:
    return weights_and_biases(
        {
            f"layers.{index}.{ours}": stored
            for index in range(tower.layers)
            for ours, stored in modules_of(index).items()
        }
    )
