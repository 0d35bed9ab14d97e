"""The files in which sentence-transformers describes an embedding or reranking model."""

# ruff: noqa: RUF012  (Pydantic copies mutable defaults.)

from pathlib import Path
from typing import Annotated, Literal, cast, get_args

from pydantic import BeforeValidator, ConfigDict, NonNegativeFloat, NonNegativeInt

from stoker.core.errors import UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.documents import JsonDocument, Name, as_list
from stoker.formats.encoder_card import (
    DECODER_TYPES,
    LONGEST_CONTEXT,
    ROBERTA_TYPES,
    EncoderCard,
    MessageFormat,
    Module,
    first_position,
    task_by_name,
)
from stoker.formats.files import read_json_value
from stoker.formats.model_config import ModelConfig

_Kind = Literal["Transformer", "Pooling", "Dense", "LayerNorm", "Normalize", "LogitScore"]
_POOLING_NAMES = {"cls_token": "cls", "mean_tokens": "mean", "lasttoken": "last"}
_NO_LIMIT = 10**9


class _Wrapper(JsonDocument):
    model_type: str = ""
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    activation_fn: str | None = None


class _EncoderConfig(ModelConfig):
    pad_token_id: int = 1
    sentence_transformers: _Wrapper | None = None
    sbert_ce_default_activation_function: str | None = None

    @property
    def is_language_model(self) -> bool:
        return any(name.endswith("ForCausalLM") for name in self.architectures[:1])


class _Transformer(JsonDocument):
    max_seq_length: NonNegativeFloat | None = None
    do_lower_case: bool = False
    modality_config: dict[str, Json] = {}
    processing_kwargs: dict[str, Json] = {}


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
    module_input_name: str = "sentence_embedding"


class _LogitScore(JsonDocument):
    true_token_id: NonNegativeInt
    false_token_id: NonNegativeInt | None = None


def read_encoder_card(folder: Path) -> EncoderCard:
    config = _EncoderConfig.read(folder / "config.json")
    transformer = _Transformer.read(folder / "sentence_bert_config.json", optional=True)
    tokenizer = _TokenizerLimit.read(folder / "tokenizer_config.json", optional=True)
    wrapper = _Wrapper.read(folder / "config_sentence_transformers.json", optional=True)
    modules = _modules(folder)
    folders = dict(modules)
    positions = _positions(config)
    chosen = transformer.max_seq_length or tokenizer.model_max_length
    lengths = [int(each) for each in (chosen, positions) if each and 1 <= each < _NO_LIMIT]
    pooling = _pooling(folders, config)
    prompts = {name: text for name, text in wrapper.prompts.items() if text}
    if prompts and not pooling.include_prompt:
        raise UnsupportedModelError("Pooling that leaves out the prompt is not implemented.")
    return EncoderCard(
        context=min(*lengths, LONGEST_CONTEXT) if lengths else None,
        positions=positions,
        pooling=pooling.name,
        modules=tuple(Module(kind, at) for kind, at in modules if kind in ("Dense", "LayerNorm")),
        logit_tokens=_logit_tokens(folder, folders, config),
        messages=_message_format(folder, transformer, config),
        normalised="Normalize" in folders or not modules,
        sigmoid=_sigmoid(config, wrapper),
        lower_case=transformer.do_lower_case,
        prompts=prompts,
        default_prompt=wrapper.default_prompt_name,
    )


def is_cross_encoder(folder: Path) -> bool:
    """Whether sentence-transformers saved it as a reranker."""
    wrapper = _Wrapper.read(folder / "config_sentence_transformers.json", optional=True)
    return wrapper.model_type == "CrossEncoder" or "LogitScore" in dict(_modules(folder))


def _modules(folder: Path) -> list[tuple[_Kind, Path]]:
    modules: list[tuple[_Kind, Path]] = []
    listing = folder / "modules.json"
    listed = read_json_value(listing) if listing.exists() else []
    for module in _Modules.parse({"modules": listed}, listing).modules:
        kind = module.type.rpartition(".")[2]
        if modules and modules[-1][0] == "Normalize":
            raise UnsupportedModelError(
                f"{listing} names {kind} after Normalize, which is not implemented."
            )
        if kind not in get_args(_Kind):
            raise UnsupportedModelError(f"{listing} names {kind}, which is not implemented.")
        modules.append((cast(_Kind, kind), folder / Path(module.path).name))
    return modules


def _pooling(modules: dict[_Kind, Path], config: _EncoderConfig) -> _Pooling:
    if "Pooling" in modules:
        return _Pooling.read(modules["Pooling"] / "config.json")
    return _Pooling(
        pooling_mode=["last"] if config.is_language_model or "LogitScore" in modules else []
    )


def _logit_tokens(
    folder: Path, modules: dict[_Kind, Path], config: _EncoderConfig
) -> tuple[int | str, ...]:
    if "LogitScore" in modules:
        score = _LogitScore.read(modules["LogitScore"] / "config.json")
        tokens = score.true_token_id, score.false_token_id
        return tuple(token for token in tokens if token is not None)
    if config.is_language_model and task_by_name(folder, config.model_type) == "rerank":
        return "yes", "no"
    return ()


def _message_format(
    folder: Path, transformer: _Transformer, config: _EncoderConfig
) -> MessageFormat | None:
    settings = transformer.processing_kwargs
    if others := [key for key in settings if key != "chat_template" and settings[key]]:
        raise UnsupportedModelError(
            f"{folder / 'sentence_bert_config.json'} sets processing_kwargs.{others[0]}, which is "
            "not implemented."
        )
    message = transformer.modality_config.get("message")
    if message is None and not _is_bare_reranker(folder, config):
        return None
    structured = (message or {}).get("format") == "structured"
    return MessageFormat(
        structured, settings.get("chat_template", {}), config.model_type == "qwen3"
    )


def _is_bare_reranker(folder: Path, config: _EncoderConfig) -> bool:
    """A decoder with none of sentence-transformers' files, which then uses any chat template."""
    if config.model_type not in DECODER_TYPES or (folder / "modules.json").exists():
        return False
    classifier = any(name.endswith("ForSequenceClassification") for name in config.architectures)
    return classifier or task_by_name(folder, config.model_type) == "rerank"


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
