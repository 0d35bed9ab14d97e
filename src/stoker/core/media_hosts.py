"""The hosts from which the operator lets requests have images fetched."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress

_ENTRY = re.compile(r"(\[[0-9a-f:.]+\]|[\w-]+(?:\.[\w-]+)*)\.?(?::([0-9]{1,5}))?")
_USUAL_PORTS = {"http": 80, "https": 443}


def media_host(entry: str) -> str:
    """`host` or `host:port`, in the one spelling by which hosts are compared."""
    with suppress(ValueError):
        if (found := _ENTRY.fullmatch(entry.strip().lower())) and int(found[2] or 0) < 2**16:
            name, port = found.groups()
            if name.startswith("["):
                name = f"[{ipaddress.IPv6Address(name[1:-1])}]"
            return name.encode("idna").decode() + (f":{int(port)}" if port else "")
    raise ValueError("give a host alone, such as images.example.com, localhost:9000 or [::1]:9000")


class MediaHosts:
    def __init__(self, entries: Iterable[str] = ()) -> None:
        self._entries = frozenset(map(media_host, entries))

    def missing_entry(self, scheme: str, host: str, port: int | None) -> str | None:
        """What would have to be listed, if anything. A bare host stands for its usual ports."""
        name = media_host(f"[{host}]" if ":" in host else host)
        usual = _USUAL_PORTS[scheme]
        exact = media_host(f"{name}:{usual if port is None else port}")
        shortest = name if port in (None, usual) else exact
        return None if self._entries & {exact, shortest} else shortest
