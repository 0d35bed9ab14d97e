"""The settings that concern HTTP and what is stored for it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class ServerOptions:
    data_dir: Path
    response_retention_days: float
