"""SmolLM3: Llama, with no rope in some layers."""

# ruff: noqa: RUF012  (Pydantic copies mutable defaults.)

from stoker.core.requests import Json
from stoker.formats.model_config import DecoderConfig, Size
from stoker.models.gguf_family import GgufFamily
from stoker.models.layers import Architecture
from stoker.models.stack import FULL, SLIDING, stack


class _Config(DecoderConfig):
    use_sliding_window: bool = False
    no_rope_layers: list[bool] = []
    no_rope_layer_interval: Size = 4

    def turns(self, index: int) -> bool:
        if index < len(self.no_rope_layers):
            return self.no_rope_layers[index]  # Despite the name, 1 marks a layer that has rope.
        return (index + 1) % self.no_rope_layer_interval != 0


def smollm3(stored: Json, context: int | None) -> Architecture:
    config = _Config.of(
        stored,
        max_position_embeddings=32_768,
        num_key_value_heads=4,
        rope_theta=2e6,
        tie_word_embeddings=True,
    )

    def kind_of(index: int) -> str:
        return SLIDING if config.use_sliding_window and not config.turns(index) else FULL

    model = stack(config, context, kind_of)
    return model.with_mixers(lambda index, _: {} if config.turns(index) else {"rotary": None})


GGUF = {"smollm3": GgufFamily("smollm3", interleaved=True)}
