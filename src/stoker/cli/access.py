"""From settings to who may use the server. A mistake stops the start. No message shows a key."""

import re
import ssl
from collections.abc import Iterator
from typing import NoReturn

from stoker.cli.settings import Settings, read_text
from stoker.core.errors import SettingsError
from stoker.server.access import host_name
from stoker.server.keys import Keys
from stoker.server.options import Certificate

_KEY = re.compile(r"[!-~]+")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s*?#]*|\*|null")
_USUAL_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")
_NAME = re.compile(r"[\w.:-]+")


def listed_keys(settings: Settings) -> list[str]:
    keys = [key for given in settings.api_key for key in _checked(given, "--api-key")]
    if path := settings.api_key_file:
        lines = [line.partition(" #")[0].strip() for line in read_text(path).splitlines()]
        listed = [(at, line) for at, line in enumerate(lines, 1) if line[:1] not in ("", "#")]
        if not listed:
            raise SettingsError(f"{path} holds no key. Write one on each line.")
        keys += [key for at, line in listed for key in _checked(line, f"{path}, line {at}")]
    return keys


def read_keys(settings: Settings, *, loopback: bool) -> Keys:
    keys = listed_keys(settings)
    if not (keys or loopback or settings.open_access):
        raise SettingsError(
            f"On {settings.host}, anyone who can reach this machine could use the server. Set "
            "--api-key, or add --open-access if something else guards it."
        )
    return Keys(keys)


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


def _checked(given: str, where: str) -> list[str]:
    """An unset shell variable makes an empty key, which must not leave the server open."""
    keys = [key.strip() for key in given.split(",")]
    if not all(map(_KEY.fullmatch, keys)):
        raise SettingsError(f"{where}: a key must be ASCII text with no spaces, and not empty.")
    return keys


def _each(lists: list[str]) -> Iterator[str]:
    return filter(None, (part.strip().lower() for each in lists for part in each.split(",")))


def _refuse_password() -> NoReturn:
    raise SettingsError("The TLS key has a passphrase. Remove it with `openssl pkey`.")
