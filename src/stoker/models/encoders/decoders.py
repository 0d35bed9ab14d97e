"""Language models that embed or score, such as Qwen3-Embedding and EmbeddingGemma."""

from dataclasses import replace

from stoker.core.requests import Json
from stoker.formats.documents import JsonDocument
from stoker.models.architectures import describe
from stoker.models.encoders.description import DecoderBased
from stoker.models.encoders.reading import require
from stoker.models.layers import Architecture

_WITHOUT_HEADS = ((r"^(model\.)?(lm_head|score)\..*", ""),)


class _Config(JsonDocument):
    pad_token_id: int | None = None
    use_bidirectional_attention: bool = False


def describe_decoder(stored: Json) -> DecoderBased:
    # A repository's own code often makes attention look both ways, and its config does not say.
    require(stored, auto_map=({},), is_causal=(True,))
    config = _Config.parse(stored, "config.json")
    if config.use_bidirectional_attention and stored["model_type"] == "gemma3_text":
        model = looking_both_ways(describe(stored | {"use_bidirectional_attention": False}, None))
    else:
        model = describe(stored, None)
    # The layers' side holds no head. Tied, it expects none.
    headless = replace(model, tied_head=True, renames=_WITHOUT_HEADS + model.renames)
    return DecoderBased(headless, config.pad_token_id, model.tied_head)


def looking_both_ways(model: Architecture) -> Architecture:
    """A window then spans both sides of a token."""

    def sides(window: int | None) -> Json:
        reach = window // 2 if window else model.context
        return {"window": window and reach + 1, "ahead": reach}

    attentions = model.attentions
    return model.with_mixers(lambda index, _: sides(attentions[index].window))
