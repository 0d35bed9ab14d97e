"""How a file from Ollama's own converter is told from llama.cpp's. No key names the converter."""

from stoker.formats.gguf import Gguf

MEDIA = ("v.", "a.", "mm.", "model.vision_tower.")
"""How the tensors of vision and audio encoders begin."""
_OWN_ARCHITECTURES = (
    "deepseekocr",
    "glm4moelite",
    "glmocr",
    "gptoss",
    "nemotron_h_omni",
    "olmo3",
    "qwen25vl",
)
"""llama.cpp has other names for these."""
_OWN_TENSORS = {
    "laguna": "blk.0.attn_g.weight",
    **dict.fromkeys(["qwen35", "qwen35moe", "qwen3next"], "blk.0.ssm_dt"),
}
"""llama.cpp has the architecture, but no such tensor in it."""
_LFM2_NORM = "token_embd_norm.weight"
_GEMMA3_ROPES = {"gemma3.rope.global.freq_base", "gemma3.rope.local.freq_base"}
_GEMMA3_EPSILON = "gemma3.attention.layer_norm_rms_epsilon"


def holds_vision(file: Gguf) -> bool:
    """llama.cpp keeps a vision encoder in a file of its own, with any for audio."""
    return any(name.startswith(MEDIA) for name in file.tensors)


def is_ollamas_embeddinggemma(file: Gguf) -> bool:
    return file.architecture == "gemma3" and "dense.0.weight" in file.tensors


def has_ollamas_layout(file: Gguf) -> bool:
    """llama.cpp refuses such a file, or misreads it."""
    name, keys, tensors = file.architecture, file.metadata.keys(), file.tensors
    return (
        name in _OWN_ARCHITECTURES
        or _OWN_TENSORS.get(name) in tensors
        or (name == "gemma3" and bool(keys & _GEMMA3_ROPES or _GEMMA3_EPSILON not in keys))
        or (name == "gemma4" and file.metadata.get("tokenizer.ggml.model") == "llama")
        or (name == "lfm2" and "output_norm.weight" in tensors and _LFM2_NORM not in tensors)
        or is_ollamas_embeddinggemma(file)
        or holds_vision(file)
    )
