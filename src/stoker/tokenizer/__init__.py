"""A model's tokenizer and card, loaded without its weights."""

import importlib.metadata

from stoker.core.errors import ModelError
from stoker.core.extras import install_command, require_extra
from stoker.core.models import ModelCard, ModelSource
from stoker.core.tokenizer import Tokenizer


def load_tokenizer(source: ModelSource) -> tuple[Tokenizer, ModelCard]:
    if source.format == "gguf":
        _require_llama_cpp()
        from stoker.tokenizer.gguf import load_gguf

        return load_gguf(source.path)
    from stoker.tokenizer.folder import load_folder

    return load_folder(source.path)


def _require_llama_cpp() -> None:
    """People often have a build of their own, or a wheel made for another machine."""
    require_extra("gguf", "llama_cpp")
    try:
        version = importlib.import_module("llama_cpp").__version__
    except (OSError, RuntimeError) as error:
        raise ModelError(
            f"llama-cpp-python does not start: {str(error).rstrip('.')}. Install a build that "
            "suits this machine and its GPU driver."
        ) from None
    pins = {each.partition(";")[0].strip() for each in importlib.metadata.requires("stoker") or ()}
    if f"llama-cpp-python=={version}" not in pins:
        raise ModelError(
            f"llama-cpp-python {version} is not the version that Stoker is written for. Install "
            f"that with: {install_command('gguf')}"
        )
