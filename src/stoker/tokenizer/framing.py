"""The tokens that an embedding or reranking model expects around a text, or around a pair."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stoker.core.encoder import Text
from stoker.core.errors import UnsupportedModelError
from stoker.core.models import ModelSource
from stoker.core.tokenizer import Tokenizer
from stoker.formats.encoder_card import EncoderCard, MessageFormat, folder_of
from stoker.formats.gguf import read_gguf
from stoker.formats.sentence_transformers import read_encoder_card
from stoker.tokenizer import load_tokenizer
from stoker.tokenizer.assembly import assemble
from stoker.tokenizer.huggingface import HuggingFaceTokenizer

_PROBE = "a"


@dataclass(frozen=True, slots=True)
class Frame:
    start: Sequence[int]
    end: Sequence[int]
    middle: Sequence[int] = ()
    segmented: bool = False
    """Whether what follows the middle has a token type of its own."""

    def __len__(self) -> int:
        return len(self.start) + len(self.middle) + len(self.end)

    def around(self, first: Sequence[int], second: Sequence[int] = ()) -> Text:
        tokens = np.array([*self.start, *first, *self.middle, *second, *self.end], np.int32)
        return Text(tokens, len(second) + len(self.end) if self.segmented else 0)


def load_framing(source: ModelSource) -> tuple[Tokenizer, EncoderCard, Frame]:
    """A reranker's frame takes a pair."""
    if source.format == "gguf":
        return _of_gguf(source)
    folder = folder_of(source.path)
    tokenizer = HuggingFaceTokenizer(assemble(folder)[0])
    frame = _pair_frame(tokenizer) if source.task == "rerank" else _text_frame(tokenizer)
    return tokenizer, read_encoder_card(folder), frame


def _text_frame(tokenizer: Tokenizer) -> Frame:
    bare = tokenizer.encode(_PROBE, controls=True)
    framed = tokenizer.encode(_PROBE, controls=True, framed=True)
    at = framed.index(bare[0])
    return Frame(framed[:at], framed[at + len(bare) :])


def _pair_frame(tokenizer: HuggingFaceTokenizer) -> Frame:
    bare = tokenizer.encode(_PROBE, controls=True)
    framed, types = tokenizer.encode_pair(_PROBE, _PROBE)
    first = framed.index(bare[0])
    second = framed.index(bare[0], first + len(bare))
    middle = framed[first + len(bare) : second]
    return Frame(framed[:first], framed[second + len(bare) :], middle, types[second] == 1)


def _of_gguf(source: ModelSource) -> tuple[Tokenizer, EncoderCard, Frame]:
    tokenizer, _ = load_tokenizer(source)
    frame = _text_frame(tokenizer)
    if source.task == "rerank":
        file = read_gguf(source.path)
        if file.architecture == "qwen3":
            return tokenizer, EncoderCard(messages=MessageFormat(is_qwen3=True)), frame
        metadata = file.metadata
        if "tokenizer.chat_template.rerank" in metadata or not frame.end:
            raise UnsupportedModelError(
                f"{source.id} scores through a prompt template, which is not implemented. Use a "
                "cross-encoder of the BERT, RoBERTa or Qwen3 kind."
            )
        # A GGUF file keeps no pair template. BERT has one separator, and RoBERTa's kin have two.
        bert = metadata.get("tokenizer.ggml.model") == "bert"
        frame = Frame(frame.start, frame.end, [*frame.end] * (1 if bert else 2), segmented=bert)
    return tokenizer, EncoderCard(), frame
