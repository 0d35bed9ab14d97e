"""What an `mmproj` file says of its vision tower, and which language models it fits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field, PositiveFloat

from stoker.formats.documents import JsonDocument
from stoker.formats.gguf import Gguf, read_gguf
from stoker.formats.model_config import Count, Divisor, Size
from stoker.formats.ollama_gguf import as_mmproj, standardised
from stoker.formats.vision_config import Edge

IDEFICS3, GEMMA3, QWEN3_VL = "idefics3", "gemma3", "qwen3vl_merger"
LAST_MATRICES = {
    IDEFICS3: "mm.model.fc.weight",
    GEMMA3: "mm.input_projection.weight",
    QWEN3_VL: "mm.2.weight",
}
"""For each projector type that is implemented. Gemma's is stored transposed."""
_TYPE_FOR = {
    "gemma3": GEMMA3,
    **dict.fromkeys(["qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe"], QWEN3_VL),
}
_TOKENS = "tokenizer.ggml.tokens"
_IDEFICS3_TOKEN = b"<fake_token_around_image>"
"""Nothing else tells SmolVLM's language model from the SmolLM2 that it was made of."""


class MmprojConfig(JsonDocument):
    """The keys under `clip`. Older files lack those that may be None."""

    layers: Count = Field(alias="vision.block_count")
    width: Count = Field(alias="vision.embedding_length")
    mlp_width: Count = Field(alias="vision.feed_forward_length")
    heads: Count = Field(alias="vision.attention.head_count")
    epsilon: PositiveFloat | None = Field(None, alias="vision.attention.layer_norm_epsilon")
    use_silu: bool = False
    image_size: Edge = Field(alias="vision.image_size")
    patch_size: Edge = Field(alias="vision.patch_size")
    scale_factor: Count | None = Field(None, alias="vision.projector.scale_factor")
    merge: Count | None = Field(None, alias="vision.spatial_merge_size")
    is_deepstack: list[bool] = Field([], alias="vision.is_deepstack_layers")
    rope_base: Divisor | None = Field(None, alias="vision.rope.freq_base")

    mean: list[float] | None = Field(None, alias="vision.image_mean")
    deviation: list[float] | None = Field(None, alias="vision.image_std")
    longest_edge: Size | None = Field(None, alias="vision.preproc_image_size")
    min_pixels: Size | None = Field(None, alias="vision.image_min_pixels")
    max_pixels: Size | None = Field(None, alias="vision.image_max_pixels")

    @classmethod
    def of(cls, file: Gguf) -> Self:
        return cls.parse({key: _plain(each) for key, each in file.settings.items()}, file.parts[0])

    @property
    def deepstack_layers(self) -> list[int]:
        return [index for index, flag in enumerate(self.is_deepstack) if flag]


@dataclass(frozen=True, slots=True)
class Embeddings:
    """What a projector gives, or a language model takes. The two fit if these are equal."""

    projector_type: str | None
    """None for a language model of no family that is implemented."""
    width: object
    deepstack: object
    """How many of the decoder's layers get more of them."""


def read_mmproj(path: Path) -> Gguf:
    """Takes also a file of Ollama's that holds the whole model."""
    return as_mmproj(read_gguf(path))


def read_language_model(path: Path) -> Gguf:
    """With all that `taken_by` looks at."""
    return standardised(read_gguf(path, lists=[_TOKENS]))


def given_by(projector: Gguf) -> Embeddings:
    # A file that also has an audio encoder names a type for each.
    named = projector.setting("projector_type") or projector.setting("vision.projector_type")
    kind = str(named or "")
    width = projector.setting("vision.projection_dim")
    if (last := projector.tensors.get(LAST_MATRICES.get(kind, ""))) and last.shape:
        width = last.shape[-1 if kind == GEMMA3 else 0]
    flags = projector.setting("vision.is_deepstack_layers")
    return Embeddings(kind, width, sum(flags) if isinstance(flags, memoryview | list) else 0)


def taken_by(model: Gguf) -> Embeddings:
    kind, tokens = _TYPE_FOR.get(model.architecture), model.metadata.get(_TOKENS)
    if model.architecture == "llama" and isinstance(tokens, list) and _IDEFICS3_TOKEN in tokens:
        kind = IDEFICS3
    deepstack = model.setting("n_deepstack_layers") or 0
    return Embeddings(kind, model.setting("embedding_length"), deepstack)


def _plain(value: object) -> object:
    """Floats were written in 32 bits, in which 0.4 is 0.400000006."""
    if isinstance(value, memoryview):
        return [_plain(each) for each in value]
    return float(f"{value:.7g}") if isinstance(value, float) else value
