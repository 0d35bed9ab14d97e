"""Whether a LoRA adapter can be applied to a model. Only the native back end applies any."""

from pathlib import Path
from typing import Protocol, runtime_checkable

from stoker.backends.choice import first_willing
from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.models import LoadOptions, ModelSource
from stoker.formats.adapters import read_adapter
from stoker.formats.lora import unsupported


@runtime_checkable
class AdapterHost(Protocol):
    """A back end whose chunks may name an adapter."""

    def load_adapter(self, path: Path) -> str:
        """Returns a hash of what it does, by which chunks name it."""

    def unload_adapter(self, key: str) -> None:
        """Undoes one load."""


def check_adapter(
    adapter: ModelSource, base: ModelSource, options: LoadOptions, *, tensors: bool = True
) -> None:
    """`options` are the base's. Without `tensors`, its weights need not be here."""
    from stoker.models.adapters import describe_base, match

    require_language_model(base)
    if base.format == "plugin":
        raise runs_elsewhere(base, "a plug-in")
    chosen, obstacle = first_willing(base, options, tensors=tensors)
    if chosen.name != "native":
        raise runs_elsewhere(base, chosen.title, obstacle)
    if tensors or base.format != "gguf":
        match(read_adapter(adapter.path), describe_base(base.path, options.context))


def require_language_model(base: ModelSource) -> None:
    if base.task == "transcription":
        raise unsupported(f"Its base, {base.id}, is a speech-to-text model.")
    if base.adapter or base.task != "generation":
        kind = "an adapter itself" if base.adapter else "not a language model"
        raise UnsupportedModelError(f"Its base, {base.id}, is {kind}. --lora-base names another.")


def runs_elsewhere(base: ModelSource, backend: str, why: ModelError | None = None) -> ModelError:
    return UnsupportedModelError(
        f"Only the native back end applies adapters, and the base, {base.id}, runs on {backend}. "
        f"{f'{why} ' if why else ''}Use --backend native, name another form of the base with "
        "--lora-base, or merge the two with PEFT's merge_and_unload()."
    )
