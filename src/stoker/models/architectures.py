"""From a config.json to a description from which any back end can build the model."""

from collections.abc import Callable
from dataclasses import replace

from stoker.core.errors import UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.quantised import read_quantisation
from stoker.models.families import (
    gemma,
    gemma4,
    gpt_oss,
    granite,
    lfm2,
    llama,
    mistral,
    phi,
    qwen,
    qwen3_5,
    smollm3,
)
from stoker.models.gguf_family import GgufFamily
from stoker.models.layers import Architecture

ARCHITECTURES: dict[str, Callable[[Json, int | None], Architecture]] = {
    "gemma2": gemma.gemma2,
    "gemma3_text": gemma.gemma3,
    "gemma4_text": gemma4.gemma4,
    "gpt_oss": gpt_oss.gpt_oss,
    "granite": granite.granite,
    "granitemoe": granite.granite_moe,
    "granitemoehybrid": granite.granite4,
    "granitemoeshared": granite.granite_moe,
    "lfm2": lfm2.lfm2,
    "lfm2_moe": lfm2.lfm2_moe,
    "llama": llama.llama,
    "ministral3": mistral.ministral3,
    "mistral": mistral.mistral,
    "mixtral": mistral.mixtral,
    "phi3": phi.phi3,
    "qwen2": qwen.qwen2,
    "qwen3": qwen.qwen3,
    "qwen3_5_moe_text": qwen3_5.qwen3_5_moe,
    "qwen3_5_text": qwen3_5.qwen3_5,
    "qwen3_moe": qwen.qwen3_moe,
    "qwen3_vl_text": qwen.qwen3,
    "smollm3": smollm3.smollm3,
}
_MODULES = (gemma, gemma4, gpt_oss, granite, lfm2, llama, mistral, phi, qwen, qwen3_5, smollm3)
GGUF_FAMILIES: dict[str, GgufFamily] = {
    name: family for module in _MODULES for name, family in module.GGUF.items()
}
NESTED = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "idefics3": "llama",
    "ministral3": "ministral3",
    "mistral3": "mistral",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3_vl_text",
    "smolvlm": "llama",
}
"""Models that also read images, and the type of their `text_config` if that names none."""
_LLAMA_SIZES = {
    "vocab_size": 32_000,
    "hidden_size": 4096,
    "intermediate_size": 11_008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
}
"""transformers' defaults, which it leaves out of a nested config."""
_TEXT_PART = (
    (r"^(model\.)?(vision_tower|visual|audio_tower|multi_modal_projector)\..*", ""),
    (r"^model\.embed_(vision|audio)\..*", ""),
    (r"^(model\.)?language_model\.(model\.)?(?!lm_head)", "model."),
    (r"^(model\.)?language_model\.", ""),
)
_IDEFICS_TEXT_PART = ((r"^model\.(vision_model|connector)\..*", ""), (r"^model\.text_", ""))


def describe(config: Json, context: int | None) -> Architecture:
    """Reads a config.json of transformers 4 or 5. Refuses by name what is not implemented."""
    text = text_config(config)
    kind = text.get("model_type")
    if not isinstance(kind, str) or kind not in ARCHITECTURES:
        raise UnsupportedModelError(
            f"The architecture {kind!r} is not one that Stoker implements "
            f"({', '.join(ARCHITECTURES)})."
        )
    model = ARCHITECTURES[kind](text, context)
    quantisation = read_quantisation(config) or read_quantisation(text)
    is_idefics = config.get("model_type") in ("idefics3", "smolvlm")
    renames = (_IDEFICS_TEXT_PART if is_idefics else _TEXT_PART) + model.renames
    return replace(model, quantisation=quantisation, renames=renames)


def text_config(config: Json) -> Json:
    kind, inner = str(config.get("model_type")), config.get("text_config")
    if kind not in NESTED or not isinstance(inner, dict):
        return config
    outer = {key: config[key] for key in ["tie_word_embeddings"] if config.get(key) is not None}
    defaults = _LLAMA_SIZES if NESTED[kind] == "llama" else {}
    return {"model_type": NESTED[kind], **defaults, **inner, **outer}
