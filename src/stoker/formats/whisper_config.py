"""What a Whisper model's JSON files say of its sizes and of its decoding."""

from pathlib import Path
from typing import Literal, Self

from pydantic import AliasChoices, Field, NonNegativeInt, PositiveInt

from stoker.formats import ctranslate2
from stoker.formats.documents import JsonDocument
from stoker.formats.files import read_json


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

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        path = folder / "config.json"
        config = read_json(path)
        if ctranslate2.is_whisper(config):
            return cls.parse(config | ctranslate2.ConvertedWhisper(folder).sizes, path)
        generation = read_json(folder / "generation_config.json", optional=True)
        keys = "suppress_tokens", "alignment_heads"
        return cls.parse(
            config | {key: generation[key] for key in keys if generation.get(key)}, path
        )

    @property
    def is_multilingual(self) -> bool:
        """The English vocabulary is one token shorter, and has the languages' tokens unused."""
        return self.vocab_size >= 51865
