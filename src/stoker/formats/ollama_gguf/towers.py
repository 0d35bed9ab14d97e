"""A vision tower that Ollama keeps in the model's own file, restated as an `mmproj` file."""

import math
from collections.abc import Mapping
from dataclasses import replace

from stoker.core.requests import Json
from stoker.formats.gguf import Gguf, GgufTensor

_PROJECTOR_TYPES = {
    "gemma3": "gemma3",
    **dict.fromkeys(["qwen3vl", "qwen35", "qwen35moe"], "qwen3vl_merger"),
}
_KEYS = {
    "vision.shortest_edge": "vision.image_min_pixels",
    "vision.longest_edge": "vision.image_max_pixels",
}
_NAMES = {
    # Gemma 3's
    "v.patch_embedding.": "v.patch_embd.",
    "v.position_embedding.": "v.position_embd.",
    "v.post_layernorm.": "v.post_ln.",
    "mm.mm_": "mm.",
    ".layer_norm": ".ln",
    ".attn_output.": ".attn_out.",
    ".mlp.fc1.": ".ffn_up.",
    ".mlp.fc2.": ".ffn_down.",
    # Qwen's
    "v.patch_embed.": "v.patch_embd.",
    "v.pos_embed.": "v.position_embd.",
    "v.merger.norm.": "v.post_ln.",
    "v.merger.linear_fc1.": "mm.0.",
    "v.merger.linear_fc2.": "mm.2.",
    ".norm1.": ".ln1.",
    ".norm2.": ".ln2.",
    ".mlp.linear_fc1.": ".ffn_up.",
    ".mlp.linear_fc2.": ".ffn_down.",
    ".linear_fc": ".fc",
}


def holds_known_tower(file: Gguf) -> bool:
    has_tower = any(name.startswith("v.") for name in file.tensors)
    return has_tower and file.architecture in _PROJECTOR_TYPES


def as_mmproj(file: Gguf) -> Gguf:
    """Any other file comes back as it was."""
    if not holds_known_tower(file):
        return file
    layers = deepstack_layers(file)
    # Ollama counts DeepStack's mergers, and llama.cpp numbers each by the layer before it.
    mergers = {f"v.deepstack_merger.{n}.": f"v.deepstack.{at}." for n, at in enumerate(layers)}
    tensors = {
        _renamed(name, _NAMES | mergers): tensor
        for name, tensor in file.tensors.items()
        if name.startswith(("v.", "mm."))
    }
    stated = {
        _KEYS.get(key, key): value
        for key, value in file.settings.items()
        if key.startswith("vision.") and value  # What the converter does not know is 0 or empty.
    }
    blocks = sum(name.endswith(".ln1.weight") for name in tensors)
    known = {
        "projector_type": _PROJECTOR_TYPES[file.architecture],
        "vision.projection_dim": file.setting("embedding_length"),
        "vision.is_deepstack_layers": [index in layers for index in range(blocks)],
    }
    settings = _by_shapes(file, tensors) | stated | known
    metadata = {f"clip.{key}": value for key, value in settings.items()}
    return replace(file, metadata=metadata | {"general.architecture": "clip"}, tensors=tensors)


def deepstack_layers(file: Gguf) -> list[int]:
    indexes = file.setting("vision.deepstack_visual_indexes")
    return list(indexes) if isinstance(indexes, memoryview) else []


def _by_shapes(file: Gguf, tensors: Mapping[str, GgufTensor]) -> Json:
    """The sizes for which Ollama may write no key."""
    sizes: Json = {}
    if bias := tensors.get("v.blk.0.ffn_up.bias"):
        sizes["vision.feed_forward_length"] = math.prod(bias.shape)
    patch, tokens = file.setting("vision.patch_size"), file.setting("mm.tokens_per_image")
    if (positions := tensors.get("v.position_embd.weight")) and isinstance(patch, int):
        grid = math.isqrt(math.prod(positions.shape[:-1]))
        sizes["vision.image_size"] = grid * patch
        if isinstance(tokens, int) and tokens > 0:
            sizes["vision.projector.scale_factor"] = grid // math.isqrt(tokens)
    return sizes


def _renamed(name: str, parts: Mapping[str, str]) -> str:
    for old, new in parts.items():
        name = name.replace(old, new)
    return name
