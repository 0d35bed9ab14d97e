"""What Ollama's converter writes otherwise than llama.cpp's, for each architecture that is read.

A key or a tensor that is not restated here stays as it is, to be refused by name if it is unknown.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from stoker.core.errors import ModelError
from stoker.core.requests import Json
from stoker.formats.gguf import Gguf
from stoker.formats.ollama_gguf.signs import has_ollamas_layout, is_ollamas_embeddinggemma
from stoker.formats.ollama_gguf.towers import deepstack_layers

_GEMMA3_RENAMED = {
    "rope.global.freq_base": "rope.freq_base",
    "rope.local.freq_base": "rope.freq_base_swa",
}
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
_EMBEDDINGGEMMA_TENSORS = {"dense.0.weight": "dense_2.weight", "dense.1.weight": "dense_3.weight"}
_GPT_OSS_TENSORS = {
    "attn_sinks": "attn_sinks.weight",
    **{f"attn_out.{kind}": f"attn_output.{kind}" for kind in ("weight", "bias")},
    # Before Ollama 0.12.6, the rows of an expert's gate and up matrices alternate in one tensor.
    **{f"ffn_gate_up_exps.{kind}": f"ffn_gate_up_pairs.{kind}" for kind in ("weight", "bias")},
}
_MISTRAL3_RENAMED = {
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier",
    "rope.scaling_beta": "attention.temperature_scale",
}
_QWEN_IMAGE_KEYS = ("image_token_id", "vision_", "mrope_sections", "rope.mrope_")
_QWEN35_SWITCHES = ("ssm.v_head_reordered", "norm_top_k_prob")
"""llama.cpp has no such keys, and does what they say when they are on."""


def _gemma3(file: Gguf) -> Gguf:
    """These files leave out what Ollama's code knows of each size."""
    if not has_ollamas_layout(file):
        return file
    known: Json = {"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e6}
    stated = {_GEMMA3_RENAMED.get(key, key): value for key, value in file.settings.items()}
    if is_ollamas_embeddinggemma(file):
        embedder = _with_settings(file, known | stated, "gemma-embedding")
        return _with_names(embedder, _EMBEDDINGGEMMA_TENSORS)
    layers = file.setting("block_count")
    if layers in _GEMMA3_LARGER_LAYERS:
        known["rope.scaling.factor"] = 8.0
    if layers == _GEMMA3_1B_LAYERS:
        stated.pop("final_logit_softcapping", None)  # The file has one, the model none.
    file = _with_settings(file, known | stated)
    return replace(file, metadata={"tokenizer.chat_template": _GEMMA3_TEMPLATE, **file.metadata})


def _gemma4(file: Gguf) -> Gguf:
    settings = {key: value for key, value in file.settings.items() if not key.startswith("audio.")}
    names = {"ffn_gate_inp.per_expert_scale": "ffn_down_exps.scale"}
    return _with_names(_with_settings(file, settings), names)


def _gpt_oss(file: Gguf) -> Gguf:
    file = _with_settings(file, {"rope.scaling.type": "yarn"} | file.settings, "gpt-oss")
    return _with_pre_tokenizer(_with_names(file, _GPT_OSS_TENSORS), "gpt-4o")


def _lfm2(file: Gguf) -> Gguf:
    """Early files state the MLP's width as config.json does, before the model narrows it."""
    gate = file.tensors.get("blk.0.ffn_gate.weight")
    if not (has_ollamas_layout(file) and gate and gate.shape):
        return file
    settings = file.settings | {"feed_forward_length": gate.shape[0]}
    return _with_pre_tokenizer(_with_settings(file, settings), "lfm2")


def _lfm2_moe(file: Gguf) -> Gguf:
    return _with_settings(file, _unless(file.settings, "expert_weights_scale", 1))


def _mistral3(file: Gguf) -> Gguf:
    stated = _unless(file.settings, "rope.scaling.mscale", 1).items()
    return _with_settings(file, {_MISTRAL3_RENAMED.get(key, key): value for key, value in stated})


def _qwen3_vl(file: Gguf) -> Gguf:
    """What it shares with Qwen3.5, too."""
    stated = file.settings
    known: Json = {"n_deepstack_layers": len(deepstack_layers(file))}
    if sections := stated.get("rope.mrope_section") or stated.get("mrope_sections"):
        known["rope.dimension_sections"] = sections
    kept = {key: value for key, value in stated.items() if not key.startswith(_QWEN_IMAGE_KEYS)}
    return _with_settings(file, known | kept)


def _qwen35(file: Gguf) -> Gguf:
    for key in _QWEN35_SWITCHES:
        if file.setting(key) not in (None, True):
            raise ModelError(
                f"It turns {key!r} off, which neither Stoker nor llama.cpp implements for "
                f"{file.architecture!r}. Take a GGUF of the same model from Hugging Face."
            )
    settings = {
        key: value
        for key, value in _unless(_qwen3_vl(file).settings, "feed_forward_length", 0).items()
        if key not in _QWEN35_SWITCHES
    }
    kv_heads = settings.get("attention.head_count_kv")
    if isinstance(kv_heads, memoryview) and "full_attention_interval" not in settings:
        settings["attention.recurrent_layers"] = [not heads for heads in kv_heads]
    # `mtp` is a head that drafts tokens.
    tensors = {name: each for name, each in file.tensors.items() if not name.startswith("mtp.")}
    file = _with_settings(replace(file, tensors=tensors), settings)
    return _with_names(file, {"ssm_dt": "ssm_dt.bias"})


RESTATEMENTS: dict[str, Callable[[Gguf], Gguf]] = {
    **dict.fromkeys(["llama", "phi3", "qwen2", "qwen3"], lambda file: file),
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "gptoss": _gpt_oss,
    "lfm2": _lfm2,
    "lfm2moe": _lfm2_moe,
    "mistral3": _mistral3,
    "qwen35": _qwen35,
    "qwen35moe": _qwen35,
    "qwen3vl": _qwen3_vl,
}
"""By the file's `general.architecture`."""


def _unless(settings: Json, key: str, neutral: Any) -> Json:
    return {name: value for name, value in settings.items() if (name, value) != (key, neutral)}


def _with_settings(file: Gguf, settings: Json, architecture: str | None = None) -> Gguf:
    """In place of all its own."""
    old, new = file.architecture, architecture or file.architecture
    general = {key: value for key, value in file.metadata.items() if not key.startswith(f"{old}.")}
    own = {f"{new}.{key}": value for key, value in settings.items()}
    return replace(file, metadata=general | own | {"general.architecture": new})


def _with_pre_tokenizer(file: Gguf, pre: str) -> Gguf:
    """Ollama writes `default`, and goes by the architecture."""
    return replace(file, metadata={**file.metadata, "tokenizer.ggml.pre": pre})


def _with_names(file: Gguf, names: Mapping[str, str]) -> Gguf:
    """`names` are without a layer's `blk.N.`. A name that is taken is not given twice."""

    def renamed(name: str) -> str:
        *layer, last = name.split(".", 2 if name.startswith("blk.") else 0)
        new = ".".join([*layer, names.get(last, last)])
        return name if new in file.tensors else new

    return replace(file, tensors={renamed(name): each for name, each in file.tensors.items()})
