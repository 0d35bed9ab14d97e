"""Replicas' URLs, as people write them."""

import re
from pathlib import Path

from stoker.core.errors import SettingsError
from stoker.formats.settings_text import read_text

_URL = re.compile(
    r"(?:(?P<scheme>https?)://)?(?P<host>[\w.-]+|\[[0-9a-f:.]+\])(?::(?P<port>\d{1,5}))?"
    r"(?P<path>(?:/[\w.~-]+)*?)(?:(?:/api)?/v1)?/*",
    re.ASCII | re.IGNORECASE,
)


def replica_url(text: str) -> str:
    """Takes `host:port`, and the base URL that a server prints, which ends in /v1."""
    if "@" in text:
        raise SettingsError("A replica's URL cannot hold a password. Use --api-key.")
    found = _URL.fullmatch(text.strip())
    if not found or not (found["scheme"] or found["port"]) or int(found["port"] or 0) > 65535:
        raise SettingsError(f"{text[:100]!r} is not a replica's URL, such as http://10.0.0.2:8000.")
    port = f":{found['port']}" if found["port"] else ""
    return f"{found['scheme'] or 'http'}://{found['host']}{port}".lower() + found["path"]


def read_replicas(path: Path) -> list[str]:
    lines = (line.partition("#")[0].strip() for line in read_text(path).splitlines())
    try:
        return [replica_url(line) for line in lines if line]
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None
