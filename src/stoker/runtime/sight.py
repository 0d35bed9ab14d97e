"""Whether a model reads images, as far as its files and its worker tell."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stoker.core.backend import Limits
from stoker.core.errors import ModelError
from stoker.core.images import ImageProcessor
from stoker.core.models import ModelSource
from stoker.core.tokenizer import Tokenizer
from stoker.formats.adapters import read_adapter
from stoker.models.vision.checkpoint import TOWER_MODULE
from stoker.models.vision.opening import open_vision

_NOT_LOADED = (
    "It has a vision tower, which was not loaded: that takes the native back end and enough "
    "--memory. The server's log has the reason."
)
_NO_MMPROJ = "A GGUF model with vision needs its mmproj file beside it, or named with --mmproj."
_ADAPTED = (
    "Its adapter changes the vision tower too, and Stoker applies adapters only to the language "
    "model. For images, merge the two with PEFT's merge_and_unload()."
)


@dataclass(frozen=True, slots=True)
class Sight:
    processor: ImageProcessor | None = None
    """None if it reads only text."""
    why_not: str = ""
    """In whole sentences, for a model that may have been made to read images."""

    def within(self, limits: object) -> "Sight":
        """`limits` are its worker's, if it has one."""
        is_lost = self.processor and isinstance(limits, Limits) and not limits.reads_images
        return Sight(None, _NOT_LOADED) if is_lost else self


def find_sight(source: ModelSource, adapters: Iterable[Path], tokenizer: Tokenizer) -> Sight:
    try:
        opened = open_vision(source)
    except ModelError as error:
        return Sight(None, f"Its vision tower cannot be used. {error}")
    if not opened:
        return Sight(None, _NO_MMPROJ if source.format == "gguf" and not source.modelfile else "")
    if any(map(_adapts_tower, adapters)):
        return Sight(None, _ADAPTED)
    tiler = opened.vision.tiler
    if len(tokenizer.encode(tiler.marker, controls=True)) != 1:
        return Sight(None, f"It has a vision tower, but its tokenizer lacks {tiler.marker}.")
    return Sight(tiler)


def _adapts_tower(adapter: Path) -> bool:
    """One that was trained on text alone may have the tower's modules, with B still zero."""
    with suppress(ModelError):  # Loading it says what is wrong.
        updates = read_adapter(adapter).updates.items()
        return any(each.read()[1].any() for name, each in updates if TOWER_MODULE.search(name))
    return False
