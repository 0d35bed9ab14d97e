"""The tokenizer and the card of a GGUF file."""

from pathlib import Path
from typing import TYPE_CHECKING

from stoker.core.errors import BackendUnavailableError, UnsupportedModelError
from stoker.core.extras import install_command, require_llama_cpp
from stoker.core.models import ModelCard
from stoker.core.tokenizer import Tokenizer
from stoker.formats.encoder_card import GGUF_BERTS
from stoker.formats.gguf import Gguf, read_gguf
from stoker.formats.ollama_gguf import standardised
from stoker.tokenizer.gguf.card import read_card
from stoker.tokenizer.gguf.encoders import ENCODER_KINDS, EncoderTokenizer
from stoker.tokenizer.gguf.schemes import find_scheme
from stoker.tokenizer.gguf.tokenizer import GgufTokenizer
from stoker.tokenizer.gguf.vocabulary import LISTS, read_vocabulary

if TYPE_CHECKING:
    from stoker.tokenizer.gguf.llamacpp import LlamaCppTokenizer


def load_gguf(path: Path) -> tuple[Tokenizer, ModelCard]:
    file = standardised(read_gguf(path, lists=LISTS))
    vocabulary = read_vocabulary(file)
    tokenizer: GgufTokenizer | EncoderTokenizer | LlamaCppTokenizer
    try:
        if file.architecture in GGUF_BERTS and vocabulary.model in ENCODER_KINDS:
            tokenizer = EncoderTokenizer(file, vocabulary)
        else:
            tokenizer = GgufTokenizer(vocabulary, find_scheme(vocabulary))
    except UnsupportedModelError as obstacle:
        tokenizer = _through_llama_cpp(file, obstacle)
    return tokenizer, read_card(file, vocabulary, tokenizer)


def _through_llama_cpp(file: Gguf, obstacle: UnsupportedModelError) -> "LlamaCppTokenizer":
    try:
        require_llama_cpp()
    except BackendUnavailableError:
        cure = f"llama.cpp may read it: {install_command('gguf')}"
        raise BackendUnavailableError(f"{obstacle} {cure}") from None
    from stoker.tokenizer.gguf.llamacpp import LlamaCppTokenizer

    return LlamaCppTokenizer(file)
