"""A model on disk, what it says about itself, and how to load it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from stoker.core.requests import Json, Message
from stoker.core.sampling import Sampling

Format: TypeAlias = Literal[
    "safetensors", "pickle", "gguf", "openvino", "onnx", "ctranslate2", "plugin"
]
BackendName: TypeAlias = Literal["native", "openvino", "llamacpp", "torch"]
Task: TypeAlias = Literal["generation", "embedding", "rerank", "transcription"]
Precision: TypeAlias = Literal["int8", "int4", "full"]
Pooling: TypeAlias = Literal["mean", "cls", "last"]

WEIGHTS_FOLDER = "weights"
PREFIXES_FOLDER = "prefixes"
"""The two things in the cache folder."""


@dataclass(frozen=True, slots=True)
class AdapterFacts:
    base: str | None
    """The model that it is applied to: as its files name it, or once found, as that is served."""
    memory: int
    """The bytes that it adds to the base's worker."""


@dataclass(frozen=True, slots=True)
class Modelfile:
    """What Ollama's store keeps beside a model's weights."""

    digest: str
    """Of its manifest."""
    manifest: Path = Path()
    system: str = ""
    messages: tuple[Message, ...] = ()
    parameters: Json = field(default_factory=dict)
    """Under the names of Ollama's `options`."""
    template: str = ""
    """In Go's template language."""
    renderer: str = ""
    """The name of code in Ollama that takes the template's place."""
    licence: str = ""


@dataclass(frozen=True, slots=True)
class ModelSource:
    id: str
    path: Path
    """A folder, or for GGUF and ONNX the file; of a split one, its first part."""
    format: Format
    owner: str
    created: int
    """When its weights were written, in seconds since the epoch."""
    size: int
    """The bytes of its weights on disk."""
    task: Task = "generation"
    context: int | None = None
    """What it was trained for, if it says."""
    modelfile: Modelfile | None = None
    """Set if it is from Ollama."""
    adapter: AdapterFacts | None = None
    """Set if it is a LoRA adapter, and no whole model."""
    projector: Path | None = None
    """The GGUF file with a GGUF model's vision tower: its `mmproj` file, or its own."""


@dataclass(frozen=True, slots=True)
class ModelCard:
    """What a model's files say about it, read without its weights."""

    context: int | None
    end_tokens: frozenset[int]
    templates: Mapping[str, str] = field(default_factory=dict)
    """Chat templates by name: "default", and for some models "tool_use"."""
    special_tokens: Mapping[str, str] = field(default_factory=dict)
    """Spellings under the names that templates use, such as "bos_token"."""
    sampling: Sampling = field(default_factory=Sampling)
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    """The stop strings of a request that has none."""
    system: str = ""
    """The system prompt of a conversation that begins with none."""
    examples: tuple[Message, ...] = ()
    """Turns that come before every conversation's own."""
    infill_tokens: Mapping[str, int] = field(default_factory=dict)
    """Fill-in-the-middle tokens by role: prefix, suffix, middle, pad, repository, file and end."""


def _ignore(_: float) -> None:
    """Outside a pool, nothing else wants the memory and nobody watches the progress."""


@dataclass(frozen=True, slots=True)
class LoadOptions:
    cache_dir: Path
    threads: int
    memory: int
    """The bytes that weights and KV cache together may take."""
    context: int | None = None
    precision: Precision = "int8"
    batch_tokens: int | None = None
    backend: BackendName | None = None
    """None chooses by looking at the model."""
    device: str | None = None
    """In the back end's own words. None takes its default."""
    mlock: bool = False
    resumes_anywhere: bool = False
    """Sliding windows keep all their pages, as a draft model's must."""
    reads_images: bool = True
    """Whether any vision tower is loaded. A draft model has no use for one."""
    pooling: Pooling | None = None
    """For an embedding model. None takes what the model names, or else the mean."""
    trust_model_code: bool = False
    """Whether pickled weights and a repository's own Python may be loaded. Both run code."""
    weight_cache_bytes: int | None = None
    """The cap on the quantised weights of all models together. None is no cap."""
    max_first_kv_bytes: int | None = None
    """A cap on the KV cache that is claimed at loading, as far as the context allows."""
    spare_memory: int | None = None
    """The part of `memory` that can be had without pushing out another model. None means all."""
    memory_budget: int | None = None
    """What all models may take together, and so how far the KV cache may grow. None is `memory`."""
    kv_cache_bytes: int | None = None
    """A fixed size for the KV cache. None lets it follow memory."""
    claim_memory: Callable[[int], None] = _ignore
    """Returns once this many bytes in all are free for the model, or raises."""
    report_progress: Callable[[float], None] = _ignore
    """Told what part of the weights has been converted, from 0 to 1, if any have to be."""

    @property
    def on_cpu(self) -> bool:
        return (self.device or "cpu").lower() == "cpu"


@dataclass(frozen=True, slots=True)
class EngineOptions:
    step_seconds: float = 0.25
    """How long a step should take while any sequence is decoding."""
    drafting: bool = True
    """Whether to use speculative decoding."""
    disk_cache_bytes: int = 0
    """The cap on the prefix cache on disk, for all models together. Zero saves nothing."""
