"""A model's tokenizer and card, loaded without its weights."""

from stoker.core.models import ModelCard, ModelSource
from stoker.core.tokenizer import Tokenizer


def load_tokenizer(source: ModelSource) -> tuple[Tokenizer, ModelCard]:
    if source.format == "gguf":
        from stoker.tokenizer.gguf import load_gguf

        return load_gguf(source.path)
    from stoker.tokenizer.folder import load_folder

    return load_folder(source.path)
