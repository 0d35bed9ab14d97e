"""A file that is sent within a request: as a data URL, or in bare base64."""

import binascii
import re
from contextlib import suppress

from stoker.core.errors import UnreadableImageError

_DATA_URL = re.compile(rb"data:([^,]{0,1000}),", re.IGNORECASE)
_PATH = re.compile(rb"file:|[a-z]:[\\/]|[^\n]{0,4096}\.\w{2,5}\Z", re.IGNORECASE)
_URL = re.compile(rb"[a-z][a-z0-9+.-]{0,30}:", re.IGNORECASE)
_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_CURE = "Send the file's bytes, as a data URL or in base64"


def inline_bytes(source: str) -> bytes:
    text = source.strip().encode(errors="replace")
    if header := _DATA_URL.match(text):
        text = text[header.end() :]
        if b"base64" not in header[1].lower():
            return _unquoted(text)
        if again := _DATA_URL.match(text):  # A client has wrapped what was a data URL already.
            text = text[again.end() :]
    elif _PATH.match(text):
        raise UnreadableImageError(f"is a path, and Stoker reads no file for a request. {_CURE}")
    elif _URL.match(text):
        raise UnreadableImageError(f"is a URL of a kind that Stoker does not fetch. {_CURE}")
    return _from_base64(text.lstrip())


def _unquoted(text: bytes) -> bytes:
    """As quoted-printable, since urllib's way takes 30 times the text's memory."""
    return binascii.a2b_qp(text.replace(b"=", b"=3D").replace(b"%", b"=")) if b"%" in text else text


def _from_base64(text: bytes) -> bytes:
    """In either alphabet, with or without padding, line breaks and percent-encoding."""
    with suppress(binascii.Error):  # Most is clean, and a client resends it with every turn.
        return binascii.a2b_base64(text, strict_mode=True)
    if text.startswith(b"b'"):  # Python's bytes, put into an f-string.
        text = text[2:].removesuffix(b"'")
    text = _unquoted(text).translate(_TO_STANDARD, delete=b" \t\r\n").rstrip(b"=")
    try:
        return binascii.a2b_base64(text + b"=" * (-len(text) % 4), strict_mode=True)
    except binascii.Error:
        raise UnreadableImageError(f"is not valid base64, or is cut short. {_CURE}") from None
