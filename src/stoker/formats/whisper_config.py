"""What a Whisper model's JSON files say of its sizes and of its decoding."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AliasChoices, Field, NonNegativeInt, PositiveInt

from stoker.core.languages import language_code
from stoker.formats import ctranslate2
from stoker.formats.documents import JsonDocument
from stoker.formats.files import read_json


def _as_code(text: str) -> str:
    if not (code := language_code(text.strip("<|>"))):
        raise ValueError("should be one of Whisper's languages, here or in generation_config.json")
    return code


class WhisperConfig(JsonDocument):
    d_model: PositiveInt
    vocab_size: PositiveInt
    num_mel_bins: PositiveInt = 80
    encoder_layers: PositiveInt
    decoder_layers: PositiveInt
    encoder_attention_heads: PositiveInt
    decoder_attention_heads: PositiveInt
    encoder_ffn_dim: PositiveInt
    decoder_ffn_dim: PositiveInt
    max_source_positions: Literal[1500] = 1500
    max_target_positions: int = Field(448, ge=16, le=1500)
    activation_function: Literal["gelu"] = "gelu"
    scale_embedding: Literal[False] = False

    suppress_tokens: tuple[int, ...] = Field(
        (), validation_alias=AliasChoices("suppress_tokens", "suppress_ids")
    )
    alignment_heads: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    """The layer and the number of each head of cross-attention that follows the speech."""
    language: Annotated[str, AfterValidator(_as_code)] | None = None
    """A fine-tune's own. It has often lost the skill to detect one."""

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        path = folder / "config.json"
        config = read_json(path)
        if ctranslate2.is_whisper(config):
            return cls.parse(config | ctranslate2.ConvertedWhisper(folder).sizes, path)
        generation = read_json(folder / "generation_config.json", optional=True)
        keys = "suppress_tokens", "alignment_heads", "language"
        return cls.parse(
            config | {key: generation[key] for key in keys if generation.get(key)}, path
        )

    @property
    def times_words(self) -> bool:
        """A distilled model may still list the heads of layers that only its teacher has."""
        layers = [layer for layer, _ in self.alignment_heads]
        return bool(layers) and max(layers) < self.decoder_layers

    @property
    def is_multilingual(self) -> bool:
        """The English vocabulary is one token shorter, and has the languages' tokens unused."""
        return self.vocab_size >= 51865
