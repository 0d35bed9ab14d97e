"""Language models that embed or score, such as Qwen3-Embedding and EmbeddingGemma."""

from pydantic import NonNegativeInt

from stoker.core.requests import Json
from stoker.formats.documents import JsonDocument
from stoker.models.architectures import describe
from stoker.models.encoders.description import DecoderBased
from stoker.models.encoders.reading import require


class _Config(JsonDocument):
    pad_token_id: int | None = None
    use_bidirectional_attention: bool = False
    sliding_window: NonNegativeInt = 4096


def describe_decoder(stored: Json) -> DecoderBased:
    # A repository's own code often makes attention look both ways, and its config does not say.
    require(stored, auto_map=({},), is_causal=(True,))
    config = _Config.parse(stored, "config.json")
    bidirectional = config.use_bidirectional_attention and stored["model_type"] == "gemma3_text"
    if bidirectional:
        # The stored window spans both sides. A layer's is one side, with the token itself.
        window = config.sliding_window // 2 + 1
        stored = stored | {"use_bidirectional_attention": False, "sliding_window": window}
    return DecoderBased(describe(stored, None), bidirectional, config.pad_token_id)
