"""Reading an operator's own files, such as `.env` or a list of keys, as editors save them."""

import codecs
import io
from pathlib import Path

from stoker.core.errors import SettingsError


def read_text(path: Path) -> str:
    """Windows editors add a byte-order mark, and PowerShell writes UTF-16."""
    try:
        raw = path.read_bytes()
        utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = io.TextIOWrapper(io.BytesIO(raw), "utf-16" if utf16 else "utf-8-sig").read()
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        text = None
    if text is None or "\0" in text:  # As when PowerShell appends to a UTF-8 file.
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text
