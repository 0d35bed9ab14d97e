"""How a GGUF architecture is put in the words of a config.json, and its tensors in our names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from stoker.core.requests import Json
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_config import GgufConfig


@dataclass(frozen=True, slots=True)
class GgufFamily:
    model_type: str
    config: type[GgufConfig] = GgufConfig
    own_keys: Callable[[Any, Json, Gguf], Json] = lambda config, common, file: {}
    """From the config, the keys that all families have, and the file."""
    names: Mapping[str, str] = field(default_factory=dict)
    """Within a layer, where they are not the usual ones."""
    interleaved: bool = False
    """The converter reorders queries and keys, so that the channels that turn together adjoin."""
