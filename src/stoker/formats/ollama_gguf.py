"""GGUF files from Ollama's own converter, restated as llama.cpp's would have written them."""

from dataclasses import replace

from stoker.core.requests import Json
from stoker.formats.gguf import Gguf

_VISION = ("v.", "mm.")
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
_GEMMA3_RENAMED = {
    "gemma3.rope.global.freq_base": "gemma3.rope.freq_base",
    "gemma3.rope.local.freq_base": "gemma3.rope.freq_base_swa",
}
_GEMMA3_EPSILON = "gemma3.attention.layer_norm_rms_epsilon"
_GEMMA3_1B_LAYERS = 26
_GEMMA3_LARGER_LAYERS = (34, 48, 62)


def holds_vision(file: Gguf) -> bool:
    """llama.cpp keeps a vision encoder in a file of its own."""
    return any(name.startswith(_VISION) for name in file.tensors)


def has_ollamas_layout(file: Gguf) -> bool:
    """llama.cpp refuses such a file, or misreads it."""
    keys = file.metadata.keys()
    if file.architecture == "gemma3" and (keys & _GEMMA3_RENAMED or _GEMMA3_EPSILON not in keys):
        return True
    return file.architecture in _OWN_ARCHITECTURES or holds_vision(file)


def standardised(file: Gguf) -> Gguf:
    """The language model alone. A file from llama.cpp's converter comes back as it was."""
    tensors = {name: each for name, each in file.tensors.items() if not name.startswith(_VISION)}
    is_gemma3 = file.architecture == "gemma3" and has_ollamas_layout(file)
    metadata = _gemma3_metadata(file) if is_gemma3 else file.metadata
    return replace(file, metadata=metadata, tensors=tensors)


def _gemma3_metadata(file: Gguf) -> Json:
    """These files leave out what Ollama's code knows of each size."""
    known: Json = {_GEMMA3_EPSILON: 1e-6, "gemma3.rope.freq_base": 1e6}
    stated = {_GEMMA3_RENAMED.get(key, key): value for key, value in file.metadata.items()}
    layers = file.setting("block_count")
    if layers in _GEMMA3_LARGER_LAYERS:
        known["gemma3.rope.scaling.factor"] = 8.0
    if layers == _GEMMA3_1B_LAYERS:
        stated.pop("gemma3.final_logit_softcapping", None)  # The file has one, the model none.
    return known | stated
