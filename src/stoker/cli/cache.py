"""`stoker cache`: the folder of quantised weights and the prefix cache."""

import shutil
from contextlib import suppress
from pathlib import Path

import typer

from stoker.cli.options import with_settings
from stoker.cli.settings import CacheSettings
from stoker.core.errors import SettingsError
from stoker.core.models import PREFIXES_FOLDER, WEIGHTS_FOLDER
from stoker.core.sizes import in_words

app = typer.Typer(no_args_is_help=True, help="Show or clear the cache folder.")

_CONTENTS = {PREFIXES_FOLDER: "Prefix cache", WEIGHTS_FOLDER: "Quantised weights"}


@app.command()
@with_settings(CacheSettings)
def show(settings: CacheSettings) -> None:
    """Show what the cache folder holds."""
    for name, label in _CONTENTS.items():
        print(f"{label:<18} {_size(settings.cache_dir / name):>9}  {settings.cache_dir / name}")


@app.command()
@with_settings(CacheSettings)
def clear(settings: CacheSettings) -> None:
    """Delete the prefix cache and quantised weights. Both are made again as needed."""
    for name, label in _CONTENTS.items():
        folder = settings.cache_dir / name
        size = _size(folder)
        try:
            shutil.rmtree(folder)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise SettingsError(f"Cannot clear {folder}: {error.strerror}.") from None
        print(f"{label:<18} {size:>9}  deleted")


def _size(folder: Path) -> str:
    total = 0
    for path in folder.rglob("*.*"):
        with suppress(OSError):
            total += path.stat().st_size
    return in_words(total)
