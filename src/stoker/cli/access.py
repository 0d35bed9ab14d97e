"""From settings to who may use the server. A mistake stops the start. No message shows a key."""

import re
import ssl
from collections.abc import Iterator, Sequence
from typing import NoReturn

from stoker.cli.api_keys import listed_keys, refuse_lost_key
from stoker.cli.settings import Settings
from stoker.core.errors import SettingsError
from stoker.server.access import host_name
from stoker.server.keys import Keys
from stoker.server.options import Certificate

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s*?#]*|\*|null")
_USUAL_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")
_NAME = re.compile(r"[\w.:-]+")


def read_keys(settings: Settings, *, loopback: bool, admins: Sequence[str] = ()) -> Keys:
    """Where a key is needed, an admin's will do."""
    keys = listed_keys(settings)
    if not (keys or settings.open_access):
        refuse_lost_key(settings)
        if not loopback:
            raise SettingsError(
                f"On {settings.host}, anyone who can reach this machine could use the server. Set "
                "--api-key, or add --open-access if something else guards it."
            )
    return Keys([*keys, *admins] if keys else [])


def read_origins(settings: Settings) -> tuple[str, ...]:
    """As browsers write them, however they were copied from an address bar."""
    origins = []
    for given in _each(settings.cors_origin):
        origin = given if given.endswith("://") else given.removesuffix("/")
        if not _ORIGIN.fullmatch(origin):
            raise SettingsError(
                f"--cors-origin {given}: give a scheme and a host with no path, as in "
                "https://chat.example.com, or '*' for every site."
            )
        origins.append(_USUAL_PORT.sub(r"\1\2", origin))
    return tuple(origins)


def read_hosts(settings: Settings, *, loopback: bool) -> tuple[str, ...] | None:
    names = [
        host_name(each.rpartition("://")[2].rstrip("/")) for each in _each(settings.allowed_host)
    ]
    if "*" in names or not (names or loopback):
        return None
    for name in names:
        if not _NAME.fullmatch(name):
            raise SettingsError(f"--allowed-host {name}: give a whole name, or '*' for any.")
    return (*names, settings.host.lower())


def read_certificate(settings: Settings) -> Certificate | None:
    if not settings.tls_cert:
        if settings.tls_key:
            raise SettingsError("--tls-key needs --tls-cert.")
        return None
    chain, key = settings.tls_cert, settings.tls_key
    files = f"{chain} and {key}" if key else chain
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(chain, key, _refuse_password)
    except ssl.SSLError:
        raise SettingsError(
            f"{files} should hold a certificate and its private key, in PEM form. Check "
            "--tls-cert and --tls-key."
        ) from None
    except OSError as error:
        raise SettingsError(f"Cannot read {files}: {error.strerror}.") from None
    return Certificate(chain, key)


def _each(lists: list[str]) -> Iterator[str]:
    return filter(None, (part.strip().lower() for each in lists for part in each.split(",")))


def _refuse_password() -> NoReturn:
    raise SettingsError("The TLS key has a passphrase. Remove it with `openssl pkey`.")
