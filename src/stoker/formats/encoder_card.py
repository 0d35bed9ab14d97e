"""What an embedding or reranking model says about itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

ROBERTA_TYPES = ("roberta", "xlm-roberta", "camembert")
BERT_TYPES = ("bert", *ROBERTA_TYPES)
"""The values of `model_type` whose safetensors Stoker runs itself."""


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
    beside = _has_vocabulary(path.parent) and path.parent.name != "onnx"
    return above if not beside and _has_vocabulary(above) else path.parent


def _has_vocabulary(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("tokenizer.json", "vocab.json", "vocab.txt"))


def first_position(model_type: str, padding: int) -> int:
    """RoBERTa and its kin count positions from just after the padding token's id."""
    return 0 if model_type == "bert" else padding + 1
