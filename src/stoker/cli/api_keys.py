"""From settings to API keys. Whatever is unclear stops the start, and no message shows a key."""

import re
from difflib import get_close_matches
from pathlib import Path

from stoker.cli.settings import Settings
from stoker.cli.variables import PREFIX
from stoker.core.errors import SettingsError
from stoker.formats.settings_text import read_text

_KEY_VARIABLE = re.compile(
    r"_?((api|auth|access|secret)_?)*(key|token|secret)s?(_?(file|path|\d+))?"
)
_KEY_SETTINGS = ("api_key", "api_key_file")
_COMMENT = re.compile(r"(^|\s)#.*")
_HEADING = re.compile(r"(api[-_]?)?(key|token|secret)s?|\[\w*\]|\w+:", re.IGNORECASE)
_MISTAKES = {
    r".*[^!-~].*|": "a key must be ASCII text with no spaces, and not empty",
    r"[\"'].*|.*[\"']": "a key is in quotes. Remove them",
    r"\$\{.*\}|\$\(.*\)|\$([A-Z]+|\w+_\w+)|%\w+%|\{\{.*\}\}|<.*>|#[a-z]+|None|null|undefined": (
        "a key is a placeholder or the name of a variable, which was not filled in"
    ),
    r"[\W_]+": "a key must have a letter or a digit",
}
"""Each would be a key that anyone could guess, or one that no client sends."""


def listed_keys(settings: Settings) -> list[str]:
    given = [key.strip() for each in settings.api_key for key in each.split(",")]
    where = f"--api-key or {PREFIX}API_KEY"
    keys = [_checked(key, where) for key in given if key or not settings.open_access]
    return keys + (_read_file(settings.api_key_file) if settings.api_key_file else [])


def admin_keys(settings: Settings) -> list[str]:
    where = f"--admin-key or {PREFIX}ADMIN_KEY"
    keys = [_checked(key.strip(), where) for each in settings.admin_key for key in each.split(",")]
    if keys and not settings.manage_models:
        raise SettingsError(f"{where} has no effect without --manage-models. Add that.")
    if settings.manage_models and not keys:
        if lost := get_close_matches("admin_key", settings.unused_variables, cutoff=0.8):
            raise SettingsError(
                f"{PREFIX}{lost[0].upper()} is empty or is not a setting, so no admin key would "
                f"guard --manage-models. Give {PREFIX}ADMIN_KEY a value."
            )
        if listed_keys(settings):
            raise SettingsError(
                "With API keys, only an admin key may manage models. Add --admin-key, or leave "
                "--manage-models out."
            )
    return keys


def refuse_lost_key(settings: Settings) -> None:
    """For a server with no key. An unset shell variable or a typing slip must not leave it open."""
    for name in filter(_is_meant_as_key, settings.unused_variables):
        problem = "is empty" if name in Settings.model_fields else "is not a setting"
        raise SettingsError(
            f"{PREFIX}{name.upper()} {problem}, so the server would need no key. Give "
            f"{PREFIX}API_KEY or {PREFIX}API_KEY_FILE a value, or add --open-access."
        )


def _is_meant_as_key(name: str) -> bool:
    return bool(_KEY_VARIABLE.fullmatch(name) or get_close_matches(name, _KEY_SETTINGS, cutoff=0.8))


def _read_file(path: Path) -> list[str]:
    keys = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if key := _COMMENT.sub("", line).strip():
            where = f"{path}, line {number}"
            if "," in key or _HEADING.fullmatch(key):
                raise SettingsError(
                    f"{where}: write one key on a line, with no comma and no heading. A name can "
                    "follow it as a comment: KEY # alice"
                )
            keys.append(_checked(key, where))
    if not keys:
        raise SettingsError(f"{path} holds no key. Write one on each line.")
    return keys


def _checked(key: str, where: str) -> str:
    for mistake, cause in _MISTAKES.items():
        if re.fullmatch(mistake, key, re.DOTALL):
            raise SettingsError(f"{where}: {cause}.")
    return key
