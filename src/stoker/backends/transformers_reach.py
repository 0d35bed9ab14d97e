"""Which models transformers runs. It may not be installed, and it is too slow to import here."""

import importlib.util
import re
from contextlib import suppress
from pathlib import Path

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.extras import has_module, require_extra
from stoker.core.models import LoadOptions, ModelSource
from stoker.core.requests import Json
from stoker.formats.files import read_json

MULTIMODAL_TYPES = (
    *("gemma3", "gemma3n", "gemma4", "gemma4_unified", "llama4", "mllama", "ministral3"),
    *("qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_moe"),
)
"""Their text part loads as a causal model, which the name of their class does not show."""

_ACCELERATED = ("fp8", "mxfp8", "mxfp4", "bitnet")
"""The quantisations that the extra reads, given accelerate. Most others need a package each."""
_PACKAGES = {
    "awq": "gptqmodel",
    "gptq": "gptqmodel",
    "fbgemm_fp8": "fbgemm_gpu",
    "gemma": None,
    "higgs": "flute",
    "quanto": "optimum",
    "spqr": "spqr_quant",
}
"""Where that package is not named after the method."""
_CAUSAL_TABLE = re.compile(r"^MODEL_FOR_CAUSAL_LM_MAPPING_NAMES\b.*?^\)", re.MULTILINE | re.DOTALL)
_TRUST = "If you trust its source, pass --trust-model-code."


def check_transformers(source: ModelSource, options: LoadOptions) -> None:
    """A missing extra is named last, when nothing else is known to stand in the way."""
    config = read_json(source.path / "config.json")
    _check_architecture(config, trusted=options.trust_model_code)
    method = quantisation_of(config)
    if method and method not in _ACCELERATED:
        _check_quantisation(method)
    if source.format == "pickle" and not options.trust_model_code:
        raise ModelError(f"Its weights are pickled, and reading a pickle can run code. {_TRUST}")
    require_extra("torch", "torch")
    require_extra("torch", "transformers")
    if method in _ACCELERATED:
        require_extra("torch", "accelerate")


def quantisation_of(config: Json) -> str | None:
    settings = config.get("quantization_config")
    if not settings or not isinstance(settings, dict):
        return None
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    return str(settings.get("quant_method") or "MLX")  # Only MLX's converter names no method.


def _check_architecture(config: Json, *, trusted: bool) -> None:
    has_code = "AutoModelForCausalLM" in str(config.get("auto_map"))
    if _is_causal(config) or (has_code and trusted):
        return
    if has_code:
        raise ModelError(f"It runs Python of its own. {_TRUST}")
    raise UnsupportedModelError(
        f"transformers has no causal language model of the type {config.get('model_type')!r}, "
        "unless a later version does. Serve the model as a GGUF file or a plug-in."
    )


def _is_causal(config: Json) -> bool:
    """By the installed version's own table, or else as far as the config shows."""
    kind = config.get("model_type")
    if table := _causal_table():
        return f'("{kind}",' in table
    names = str(config.get("architectures") or "ForCausalLM")
    return kind in MULTIMODAL_TYPES or "ForCausalLM" in names or "LMHead" in names


def _causal_table() -> str | None:
    spec = importlib.util.find_spec("transformers")
    if spec and spec.origin:
        with suppress(OSError):
            path = Path(spec.origin).parent / "models" / "auto" / "modeling_auto.py"
            found = _CAUSAL_TABLE.search(path.read_text(encoding="utf-8"))
            return found[0] if found and '("llama",' in found[0] else None
    return None


def _check_quantisation(method: str) -> None:
    package = _PACKAGES.get(method, re.sub(r"\W", "_", method))
    if package and not has_module(package):
        raise UnsupportedModelError(
            f"Its weights are quantised with {method}, which neither Stoker nor its extras read. "
            "Use the original model, or a GGUF of it."
        )
