"""The files in which sentence-transformers describes an embedding or reranking model."""

# ruff: noqa: RUF012  (Pydantic copies mutable defaults.)

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, NonNegativeFloat

from stoker.core.errors import UnsupportedModelError
from stoker.formats.documents import JsonDocument, Name, as_list
from stoker.formats.encoder_card import ROBERTA_TYPES, EncoderCard, first_position
from stoker.formats.files import read_json_value
from stoker.formats.model_config import ModelConfig

_KNOWN_MODULES = ("Transformer", "Pooling", "Dense", "Normalize")
_POOLING_NAMES = {"cls_token": "cls", "mean_tokens": "mean", "lasttoken": "last"}
_NO_LIMIT = 10**9


class _Wrapper(JsonDocument):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    activation_fn: str | None = None


class _EncoderConfig(ModelConfig):
    pad_token_id: int = 1
    sentence_transformers: _Wrapper | None = None
    sbert_ce_default_activation_function: str | None = None


class _Transformer(JsonDocument):
    max_seq_length: NonNegativeFloat | None = None
    do_lower_case: bool = False


class _TokenizerLimit(JsonDocument):
    model_config = ConfigDict(allow_inf_nan=True)

    model_max_length: float | None = None


class _Module(JsonDocument):
    type: Name
    path: Name


class _Modules(JsonDocument):
    modules: list[_Module]


class _Pooling(JsonDocument):
    model_config = ConfigDict(extra="allow")

    pooling_mode: Annotated[list[str], BeforeValidator(as_list)] = []
    include_prompt: bool = True

    @property
    def name(self) -> str | None:
        flagged = [
            key.removeprefix("pooling_mode_")
            for key, wanted in (self.model_extra or {}).items()
            if key.startswith("pooling_mode_") and wanted
        ]
        modes = self.pooling_mode or flagged
        return " and ".join(_POOLING_NAMES.get(mode, mode) for mode in modes) or None


class DenseConfig(JsonDocument):
    activation_function: str = "Tanh"
    bias: bool = True
    use_residual: bool = False


def read_encoder_card(folder: Path) -> EncoderCard:
    config = _EncoderConfig.read(folder / "config.json")
    transformer = _Transformer.read(folder / "sentence_bert_config.json", optional=True)
    tokenizer = _TokenizerLimit.read(folder / "tokenizer_config.json", optional=True)
    wrapper = _Wrapper.read(folder / "config_sentence_transformers.json", optional=True)
    modules = _modules(folder)
    positions = _positions(config)
    chosen = transformer.max_seq_length or tokenizer.model_max_length
    lengths = [int(each) for each in (chosen, positions) if each and 1 <= each < _NO_LIMIT]
    pooling = (
        _Pooling.read(modules["Pooling"][0] / "config.json") if "Pooling" in modules else _Pooling()
    )
    prompts = {name: text for name, text in wrapper.prompts.items() if text}
    if prompts and not pooling.include_prompt:
        raise UnsupportedModelError("Pooling that leaves out the prompt is not implemented.")
    return EncoderCard(
        context=min(lengths, default=None),
        positions=positions,
        pooling=pooling.name,
        projections=tuple(modules.get("Dense", ())),
        normalised="Normalize" in modules or not modules,
        sigmoid=_sigmoid(config, wrapper),
        lower_case=transformer.do_lower_case,
        prompts=prompts,
        default_prompt=wrapper.default_prompt_name,
    )


def _modules(folder: Path) -> dict[str, list[Path]]:
    modules: dict[str, list[Path]] = {}
    listing = folder / "modules.json"
    listed = read_json_value(listing) if listing.exists() else []
    for module in _Modules.parse({"modules": listed}, listing).modules:
        kind = module.type.rpartition(".")[2]
        if kind not in _KNOWN_MODULES:
            raise UnsupportedModelError(f"{listing} names {kind}, which is not implemented.")
        modules.setdefault(kind, []).append(folder / Path(module.path).name)
    return modules


def _positions(config: _EncoderConfig) -> int | None:
    if config.context and config.model_type in (*ROBERTA_TYPES, "mpnet"):
        return config.context - first_position(config.model_type, config.pad_token_id)
    return config.context


def _sigmoid(config: _EncoderConfig, wrapper: _Wrapper) -> bool:
    """Each generation of sentence-transformers has kept this in another place."""
    activation = (
        wrapper.activation_fn
        or (config.sentence_transformers or _Wrapper()).activation_fn
        or config.sbert_ce_default_activation_function
        or "Sigmoid"
    )
    if not activation.endswith(("Sigmoid", "Identity")):
        raise UnsupportedModelError(f"The activation {activation!r} is not implemented.")
    return activation.endswith("Sigmoid")
