"""GGUF files from Ollama's own converter, restated as llama.cpp's would have written them."""

from dataclasses import replace

from stoker.core.errors import ModelError
from stoker.core.requests import Json
from stoker.formats.gguf import Gguf

_VISION = ("v.", "mm.")
_UNDERSTOOD = ("gemma3", "llama", "mistral3", "phi3", "qwen2", "qwen3")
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
    "gemma3": "dense.0.weight",  # EmbeddingGemma.
    "laguna": "blk.0.attn_g.weight",
    **dict.fromkeys(["qwen35", "qwen35moe", "qwen3next"], "blk.0.ssm_dt"),
}
"""llama.cpp has the architecture, but no such tensor in it."""
_LFM2_NORM = "token_embd_norm.weight"
_GEMMA3_RENAMED = {
    "gemma3.rope.global.freq_base": "gemma3.rope.freq_base",
    "gemma3.rope.local.freq_base": "gemma3.rope.freq_base_swa",
}
_MISTRAL3_RENAMED = {
    "mistral3.rope.scaling.beta_fast": "mistral3.rope.scaling.yarn_beta_fast",
    "mistral3.rope.scaling.beta_slow": "mistral3.rope.scaling.yarn_beta_slow",
    "mistral3.rope.scaling.mscale_all_dim": "mistral3.rope.scaling.yarn_log_multiplier",
    "mistral3.rope.scaling_beta": "mistral3.attention.temperature_scale",
}
_PLAIN_MSCALE = ("mistral3.rope.scaling.mscale", 1)
_GEMMA3_EPSILON = "gemma3.attention.layer_norm_rms_epsilon"
_GEMMA3_1B_LAYERS = 26
_GEMMA3_LARGER_LAYERS = (34, 48, 62)
_GEMMA3_TEMPLATE = """\
{{- bos_token -}}
{%- set instructed = messages[0].role == "system" -%}
{%- for message in (messages[1:] if instructed else messages) -%}
    {%- if message.role != loop.cycle("user", "assistant") -%}
        {{- raise_exception("The user and the assistant must take turns.") -}}
    {%- endif -%}
    {{- "<start_of_turn>" ~ loop.cycle("user", "model") ~ "\\n" -}}
    {{- messages[0].content ~ "\\n\\n" if instructed and loop.first else "" -}}
    {{- message.content | trim ~ "<end_of_turn>\\n" -}}
{%- endfor -%}
{{- "<start_of_turn>model\\n" if add_generation_prompt else "" -}}
"""


def holds_vision(file: Gguf) -> bool:
    """llama.cpp keeps a vision encoder in a file of its own."""
    return any(name.startswith(_VISION) for name in file.tensors)


def has_ollamas_layout(file: Gguf) -> bool:
    """llama.cpp refuses such a file, or misreads it."""
    name, keys, tensors = file.architecture, file.metadata.keys(), file.tensors
    return (
        name in _OWN_ARCHITECTURES
        or _OWN_TENSORS.get(name) in tensors
        or (name == "gemma3" and bool(keys & _GEMMA3_RENAMED or _GEMMA3_EPSILON not in keys))
        or (name == "lfm2" and "output_norm.weight" in tensors and _LFM2_NORM not in tensors)
        or holds_vision(file)
    )


def refuse_ollamas_layout(file: Gguf, reader: str = "llama.cpp cannot") -> None:
    if has_ollamas_layout(file):
        raise ModelError(
            f"It is in Ollama's own layout of {file.architecture!r}, which {reader} read. "
            "Take a GGUF of the same model from Hugging Face."
        )


def standardised(file: Gguf) -> Gguf:
    """The language model alone. A file from llama.cpp's converter comes back as it was."""
    if file.architecture not in _UNDERSTOOD:  # The same names could hold rows in another order.
        refuse_ollamas_layout(file, reader="neither Stoker nor llama.cpp can")
    tensors = {name: each for name, each in file.tensors.items() if not name.startswith(_VISION)}
    is_gemma3 = file.architecture == "gemma3" and has_ollamas_layout(file)
    metadata = _gemma3_metadata(file) if is_gemma3 else file.metadata
    if file.architecture == "mistral3":
        stated = (item for item in metadata.items() if item != _PLAIN_MSCALE)
        metadata = {_MISTRAL3_RENAMED.get(key, key): value for key, value in stated}
    return replace(file, metadata=metadata, tensors=tensors)


def _gemma3_metadata(file: Gguf) -> Json:
    """These files leave out what Ollama's code knows of each size."""
    known: Json = {_GEMMA3_EPSILON: 1e-6, "gemma3.rope.freq_base": 1e6}
    known["tokenizer.chat_template"] = _GEMMA3_TEMPLATE
    stated = {_GEMMA3_RENAMED.get(key, key): value for key, value in file.metadata.items()}
    layers = file.setting("block_count")
    if layers in _GEMMA3_LARGER_LAYERS:
        known["gemma3.rope.scaling.factor"] = 8.0
    if layers == _GEMMA3_1B_LAYERS:
        stated.pop("gemma3.final_logit_softcapping", None)  # The file has one, the model none.
    return known | stated
