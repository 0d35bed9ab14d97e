"""An `mmproj` file's vision. Its keys are put in config.json's words, and described from there."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats import mmproj
from stoker.formats.files import fingerprint_files
from stoker.formats.ggml_types import GGML_TYPES
from stoker.formats.gguf import Gguf, GgufTensor
from stoker.formats.gguf_data import dequantise, read_rows
from stoker.formats.mmproj import GEMMA3, IDEFICS3, LAST_MATRICES, QWEN3_VL, MmprojConfig
from stoker.formats.vision_config import ProcessorConfig
from stoker.models.vision.description import Tower, Vision
from stoker.models.vision.families import describe_vision
from stoker.models.vision.tensors import (
    PATCHES,
    POSITIONS,
    Source,
    StoredVision,
    TowerTensors,
    weights_and_biases,
)

_CURE = "Take the mmproj file that was published with the model."
_PATCHES = "v.patch_embd"
_GEMMA3_MERGE = 4
_SIGLIP_HEAD = "v.head."
"""It pools an image into one vector, which no language model takes."""


def open_mmproj(path: Path, model_path: Path) -> StoredVision:
    file, model = mmproj.read_mmproj(path), mmproj.read_language_model(model_path)
    kind = _require_fit(file, model)
    vision = _describe(kind, file, model)
    sources = _sources(kind, vision.tower, file.tensors)
    _require_implemented(file, sources)
    tensors = TowerTensors(
        vision.tower,
        sources,
        {name: tensor.shape for name, tensor in file.tensors.items()},
        lambda name: _read(file.tensors[name]),
        origin=path,
        fingerprint=fingerprint_files(file.parts),
    )
    return StoredVision(vision, tensors)


def _require_fit(file: Gguf, model: Gguf) -> str:
    """Returns the projector type."""
    path, given, taken = file.parts[0], mmproj.given_by(file), mmproj.taken_by(model)
    if file.architecture != "clip":
        raise ModelError(f"{path} is not an mmproj file. {_CURE}")
    if not (kind := given.projector_type) or kind not in LAST_MATRICES:
        has = f"the projector type {kind[:64]!r}" if kind else "no projector type for images"
        raise UnsupportedModelError(
            f"{path} has {has}. Stoker implements {', '.join(LAST_MATRICES)}."
        )
    if kind != taken.projector_type:
        cause = f"it is for the {kind} family"
    elif given.width != taken.width:
        cause = f"its embeddings are {given.width} wide, and the model's {taken.width}"
    elif given.deepstack != taken.deepstack:
        cause = f"it has {given.deepstack} DeepStack layers, and the model takes {taken.deepstack}"
    else:
        return kind
    raise ModelError(f"{path} does not belong to {model.parts[0].name}: {cause}. {_CURE}")


def _describe(kind: str, file: Gguf, model: Gguf) -> Vision:
    config = MmprojConfig.of(file)
    processor = {
        "image_mean": config.mean,
        "image_std": config.deviation,
        "size": {"longest_edge": config.longest_edge} if kind == IDEFICS3 else None,
        "min_pixels": config.min_pixels,
        "max_pixels": config.max_pixels,
    }
    try:
        vision = describe_vision(
            _config_json(kind, config, model), ProcessorConfig.parse(processor, "config.json")
        )
    except UnsupportedModelError:
        raise
    except ModelError as error:
        cause = str(error).removeprefix("config.json: ")
        raise ModelError(
            f"{file.parts[0]} is damaged: in the words of a config.json, {cause} {_CURE}"
        ) from None
    assert vision is not None
    return vision


def _config_json(kind: str, config: MmprojConfig, model: Gguf) -> Json:
    grid = config.image_size // config.patch_size
    sections = model.setting("rope.dimension_sections")
    own: dict[str, Json] = {
        IDEFICS3: {"model_type": "idefics3", "scale_factor": config.scale_factor},
        GEMMA3: {
            "model_type": "gemma3",
            "mm_tokens_per_image": (grid // (config.scale_factor or _GEMMA3_MERGE)) ** 2,
        },
        QWEN3_VL: {"model_type": "qwen3_vl" if config.deepstack_layers else "qwen3_5"},
    }
    return {
        **own[kind],
        "text_config": {
            "hidden_size": model.setting("embedding_length"),
            "rope_parameters": {
                "mrope_section": list(sections[:3]) if isinstance(sections, memoryview) else None
            },
        },
        "vision_config": {
            "depth": config.layers,
            "hidden_size": config.width,
            "intermediate_size": config.mlp_width,
            "num_heads": config.heads,
            # With neither of its keys llama.cpp takes CLIP's quick GELU, which none of these has.
            "hidden_act": "silu" if config.use_silu else "gelu_pytorch_tanh",
            "layer_norm_eps": config.epsilon,
            "image_size": config.image_size,
            "patch_size": config.patch_size,
            "spatial_merge_size": config.merge,
            "num_position_embeddings": grid**2,
            "deepstack_visual_indexes": config.deepstack_layers,
            "rope_parameters": {"rope_theta": config.rope_base},
        },
    }


def _sources(kind: str, tower: Tower, stored: Mapping[str, GgufTensor]) -> dict[str, Source]:
    modules: dict[str, str | tuple[str, ...]] = {
        PATCHES: _PATCHES,
        "projectors.0.patch_norm": "v.post_ln",
    }
    for index in range(tower.layers):
        layer = _layer(f"v.blk.{index}", tower, stored)
        modules |= {f"layers.{index}.{ours}": theirs for ours, theirs in layer.items()}
    sources = weights_and_biases(modules)
    sources[f"{POSITIONS}.weight"] = Source(("v.position_embd.weight",))
    last = (LAST_MATRICES[kind],)
    if kind == IDEFICS3:
        return sources | {"projectors.0.out_proj.weight": Source(last)}
    if kind == GEMMA3:
        return sources | {
            # The converter has added 1 to it.
            "projectors.0.token_norm.weight": Source(("mm.soft_emb_norm.weight",)),
            "projectors.0.out_proj.weight": Source(last, np.transpose),
        }
    return sources | _qwen_mergers(tower) | {f"{PATCHES}.weight": _qwen_patches(tower, stored)}


def _layer(
    at: str, tower: Tower, stored: Mapping[str, GgufTensor]
) -> dict[str, str | tuple[str, ...]]:
    up, down = f"{at}.ffn_up", f"{at}.ffn_down"
    if (matrix := stored.get(f"{up}.weight")) and matrix.shape[-1:] != (tower.width,):
        up, down = down, up  # Earlier converters mixed up the two names.
    parts = ["qkv"] if f"{at}.attn_qkv.weight" in stored else "qkv"
    return {
        "attention_norm": f"{at}.ln1",
        "qkv_proj": tuple(f"{at}.attn_{part}" for part in parts),
        "o_proj": f"{at}.attn_out",
        "mlp_norm": f"{at}.ln2",
        "up_proj": up,
        "down_proj": down,
    }


def _qwen_mergers(tower: Tower) -> dict[str, Source]:
    modules = {"projectors.0.up_proj": "mm.0", "projectors.0.out_proj": "mm.2"}
    for index, projector in enumerate(tower.projectors[1:], 1):
        at = f"v.deepstack.{projector.after - 1}"
        modules |= {
            f"projectors.{index}.token_norm": f"{at}.norm",
            f"projectors.{index}.up_proj": f"{at}.fc1",
            f"projectors.{index}.out_proj": f"{at}.fc2",
        }
    return weights_and_biases(modules)


def _qwen_patches(tower: Tower, stored: Mapping[str, GgufTensor]) -> Source:
    """A patch spans two frames of a video, and an image is the same in each."""
    first, second = f"{_PATCHES}.weight", f"{_PATCHES}.weight.1"
    if first in stored and stored[first].shape[:2] == (3 * tower.width, 2):  # Ollama's has both.
        return Source((first,), lambda weights: weights.sum(1), copies=2)
    return Source((first, second), lambda weights: weights.reshape(2, -1).sum(0), copies=2)


def _require_implemented(file: Gguf, sources: Mapping[str, Source]) -> None:
    used = {name for source in sources.values() for name in source.stored}
    for name, tensor in file.tensors.items():
        if name.startswith("v.") and name not in used and not name.startswith(_SIGLIP_HEAD):
            raise UnsupportedModelError(
                f"{file.parts[0]} has the tensor {name[:64]!r}, which is not implemented."
            )
        if name in used and tensor.type not in GGML_TYPES:
            raise UnsupportedModelError(
                f"{name} in {file.parts[0]} is stored as {tensor.type}, which is not implemented."
            )


def _read(tensor: GgufTensor) -> NDArray[np.floating[Any]]:
    return dequantise(read_rows(tensor), tensor.type).reshape(tensor.shape)
