"""The settings that concern HTTP and what is stored for it."""

from dataclasses import dataclass, field
from pathlib import Path

from stoker.server.keys import Keys


@dataclass(frozen=True, slots=True)
class Certificate:
    chain: Path
    key: Path | None
    """None if the chain's file holds it."""


@dataclass(frozen=True, slots=True)
class ServerOptions:
    data_dir: Path
    response_retention_days: float
    file_retention_seconds: float
    storage_per_key_bytes: int
    keys: Keys
    origins: tuple[str, ...]
    """The other sites whose pages may call the server."""
    hosts: tuple[str, ...] | None
    """The names that it answers to, besides the loopback's own. None takes any."""
    certificate: Certificate | None
    root_path: str
    """The prefix under which a proxy passes requests on, such as `/llm`, or else empty."""
    max_body_bytes: int
    max_audio_bytes: int
    max_file_bytes: int
    grace_seconds: float
    log_content: bool
    manage_models: bool = False
    admin_keys: Keys = field(default_factory=lambda: Keys([]))
    local_origins: bool = False
    """Whether pages and apps on this machine may call the server."""
    store_url: str | None = field(default=None, repr=False)
