"""What an embedding or reranking model says about itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from stoker.core.models import Task
from stoker.core.requests import Json

ROBERTA_TYPES = ("roberta", "xlm-roberta", "camembert")
BERT_TYPES = ("bert", *ROBERTA_TYPES)
DECODER_TYPES = ("qwen3", "gemma3_text", "qwen2", "llama", "mistral")
"""The language models on which Stoker also runs embedders and rerankers."""
GGUF_DECODERS = {"qwen3": "qwen3", "gemma-embedding": "gemma3"}
"""Those of GGUF files, each with the language model that it is built on."""
GGUF_BERTS = ("bert", "nomic-bert")
"""The other architectures of GGUF files that Stoker embeds with. XLM-RoBERTa counts as `bert`."""
LONGEST_CONTEXT = 8192
"""A text is computed in one pass, whose memory is claimed. So longer ones have to be asked for."""


@dataclass(frozen=True, slots=True)
class Module:
    """One of sentence-transformers' layers that follow the pooling."""

    kind: Literal["Dense", "LayerNorm"]
    folder: Path


@dataclass(frozen=True, slots=True)
class MessageFormat:
    """How texts reach a chat template, for a model that reads them through its own."""

    structured: bool = False
    """Whether a message's content is a list of parts."""
    variables: Json = field(default_factory=dict)
    is_qwen3: bool = False
    """Its rerankers have a known prompt, for want of a template that reads a pair."""


@dataclass(frozen=True, slots=True)
class EncoderCard:
    context: int | None = None
    """The length that its makers chose, which may be less than `positions`."""
    positions: int | None = None
    pooling: str | None = None
    """A `Pooling`, or the name of one that is not implemented."""
    modules: tuple[Module, ...] = ()
    logit_tokens: tuple[int | str, ...] = ()
    """A language model's score is the first one's logit, less that of any second."""
    messages: MessageFormat | None = None
    normalised: bool = True
    sigmoid: bool = True
    """Whether a reranker's score is squeezed between 0 and 1."""
    lower_case: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str | None = None


def task_by_name(folder: Path, model_type: str) -> Task | None:
    """Without sentence-transformers' files, nothing else tells these from Qwen3's chat models."""
    if model_type != "qwen3" or (folder / "modules.json").exists():
        return None
    in_hub_cache = folder.parent.name == "snapshots"
    name = (folder.parent.parent if in_hub_cache else folder).name.lower()
    if "qwen3-reranker" in name:
        return "rerank"
    return "embedding" if "qwen3-embedding" in name else None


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
