"""What an embedding or reranking model says about itself, in sentence-transformers' layout."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.files import read_json, read_json_value
from stoker.core.requests import Json

ROBERTA_TYPES = ("roberta", "xlm-roberta", "camembert")
BERT_TYPES = ("bert", *ROBERTA_TYPES)
"""The values of `model_type` whose safetensors Stoker runs itself."""

_KNOWN_MODULES = ("Transformer", "Pooling", "Dense", "Normalize")
_POOLING_NAMES = {"cls_token": "cls", "mean_tokens": "mean", "lasttoken": "last"}
_NO_LIMIT = 10**9


@dataclass(frozen=True, slots=True)
class EncoderCard:
    context: int | None = None
    """The length that its makers chose, which may be less than `positions`."""
    positions: int | None = None
    pooling: str | None = None
    """A `Pooling`, or the name of one that is not implemented."""
    projections: tuple[Path, ...] = ()
    """The folders of the dense layers that follow the pooling."""
    normalised: bool = True
    sigmoid: bool = True
    """Whether a reranker's score is squeezed between 0 and 1."""
    lower_case: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str | None = None


def folder_of(path: Path) -> Path:
    """Where a model's descriptions are. An ONNX file often lies one folder below them."""
    if path.is_dir():
        return path
    above = path.parent.parent
    beside = (path.parent / "tokenizer.json").exists() and path.parent.name != "onnx"
    return above if not beside and (above / "tokenizer.json").exists() else path.parent


def read_encoder_card(folder: Path) -> EncoderCard:
    try:
        return _read(folder)
    except (AttributeError, KeyError, TypeError) as error:
        raise ModelError(
            f"The JSON files in {folder} are not as sentence-transformers writes them ({error}). "
            "Download the model again."
        ) from None


def _read(folder: Path) -> EncoderCard:
    config = read_json(folder / "config.json")
    transformer = read_json(folder / "sentence_bert_config.json", optional=True)
    tokenizer = read_json(folder / "tokenizer_config.json", optional=True)
    wrapper = read_json(folder / "config_sentence_transformers.json", optional=True)
    modules = _modules(folder)
    positions = _positions(config)
    chosen = transformer.get("max_seq_length") or tokenizer.get("model_max_length")
    lengths = [int(each) for each in (chosen, positions) if each and each < _NO_LIMIT]
    pooling = read_json(modules["Pooling"][0] / "config.json") if "Pooling" in modules else {}
    prompts = {name: text for name, text in (wrapper.get("prompts") or {}).items() if text}
    if prompts and pooling.get("include_prompt") is False:
        raise UnsupportedModelError("Pooling that leaves out the prompt is not implemented.")
    return EncoderCard(
        context=min(lengths, default=None),
        positions=positions,
        pooling=_pooling(pooling),
        projections=tuple(modules.get("Dense", ())),
        normalised="Normalize" in modules or not modules,
        sigmoid=_sigmoid(config, wrapper),
        lower_case=bool(transformer.get("do_lower_case")),
        prompts=prompts,
        default_prompt=wrapper.get("default_prompt_name"),
    )


def _modules(folder: Path) -> dict[str, list[Path]]:
    modules: dict[str, list[Path]] = {}
    listing = folder / "modules.json"
    for module in read_json_value(listing) if listing.exists() else ():
        kind = module["type"].rpartition(".")[2]
        if kind not in _KNOWN_MODULES:
            raise UnsupportedModelError(f"{listing} names {kind}, which is not implemented.")
        modules.setdefault(kind, []).append(folder / Path(module["path"]).name)
    return modules


def _positions(config: Json) -> int | None:
    positions: int | None = config.get("max_position_embeddings") or config.get("n_positions")
    if positions and config.get("model_type") in (*ROBERTA_TYPES, "mpnet"):
        return positions - first_position(config)
    return positions


def first_position(config: Json) -> int:
    """RoBERTa and its kin count positions from just after the padding token's id."""
    return 0 if config.get("model_type") == "bert" else int(config.get("pad_token_id", 1)) + 1


def _pooling(config: Json) -> str | None:
    flagged = [
        key.removeprefix("pooling_mode_")
        for key, wanted in config.items()
        if key.startswith("pooling_mode_") and wanted
    ]
    modes = config.get("pooling_mode") or flagged
    names = [modes] if isinstance(modes, str) else modes
    return " and ".join(_POOLING_NAMES.get(name, name) for name in names) or None


def _sigmoid(config: Json, wrapper: Json) -> bool:
    """Each generation of sentence-transformers has kept this in another place."""
    activation = (
        wrapper.get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
        or "Sigmoid"
    )
    if not activation.endswith(("Sigmoid", "Identity")):
        raise UnsupportedModelError(f"The activation {activation} is not implemented.")
    return bool(activation.endswith("Sigmoid"))
