"""Where settings come from: the environment and `.env`."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import Binding, parse_stream

from stoker.core.errors import SettingsError
from stoker.formats.settings_text import read_text

PREFIX = "STOKER_"
ENV_FILE = Path(".env")
# Before a line's first `=`, or just before a later one. In a value, a name alone is a reference.
_ASSIGNED = re.compile(
    rf"^[^#=\n]*?\b({PREFIX}\w+|STOKER-API-KEY)|^[^#\n]*?({PREFIX}\w+)=",
    re.IGNORECASE | re.MULTILINE,
)
_QUOTED_LINE = re.compile(r"""\s*[^=\n]*=\s*["'].*\s*""")
_REFERENCE = re.compile(r"\$\{(\w+)\}")


def read_variables() -> dict[str, str]:
    """By the name of the setting. The environment overrides `.env`, unless its value is empty."""
    variables = _ours(_read_env_file())
    for name, value in _ours(os.environ).items():
        variables[name] = value or variables.get(name, "")
    return variables


def _ours(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {
        name[len(PREFIX) :].lower(): value or ""
        for name, value in variables.items()
        if name.upper().startswith(PREFIX)
    }


def _read_env_file() -> Mapping[str, str | None]:
    """Other programs share the file, so only our own lines have to be sound."""
    if not os.path.lexists(ENV_FILE) or ENV_FILE.is_dir():  # A folder is a virtual environment.
        return {}
    bindings = list(parse_stream(io.StringIO(read_text(ENV_FILE))))
    for binding in bindings:
        _refuse_lost_setting(binding)
    pairs = [(each.key, each.value) for each in bindings if each.key]
    variables = resolve_variables(pairs, override=True)
    _refuse_partial_key(dict(pairs), {**os.environ, **variables})
    return variables


def _refuse_partial_key(written: Mapping[str, str | None], known: Mapping[str, str | None]) -> None:
    """`sk-${SECRET}` would make `sk-` the key. One that is wholly empty is dealt with later."""
    text = _ours(written).get("api_key", "")
    unset = [name for name in _REFERENCE.findall(text) if not known.get(name)]
    if unset and not _REFERENCE.fullmatch(text):
        raise SettingsError(f"{ENV_FILE}: {PREFIX}API_KEY uses {unset[0]}, which is not set.")


def _refuse_lost_setting(binding: Binding) -> None:
    """The parser skips a line that it cannot read, and an open quote swallows those after it."""
    text, first_line = binding.original
    for found in _ASSIGNED.finditer(text):
        name = found[1] or found[2]
        if (binding.key != name or "-" in name) and not _is_anothers(binding, name):
            line = first_line + text.count("\n", 0, found.end())
            raise SettingsError(
                f"{ENV_FILE}, line {line}: {name} cannot be read. Write it as NAME=value on a "
                "line of its own, and close every quote there and above."
            )


def _is_anothers(binding: Binding, name: str) -> bool:
    """Whether the name is only part of another variable's name, or of its quoted value."""
    key = binding.key or name
    if name in key:
        return key.endswith(f"_{name}")
    return bool(_QUOTED_LINE.fullmatch(binding.original.string))
