"""The process behind `stoker.serve`. It reads settings from its input, and ends when that does."""

import json
import signal
import sys
import threading
from typing import BinaryIO

from stoker.cli.settings import Settings
from stoker.core.console import take_standard_input
from stoker.core.errors import SettingsError, StokerError
from stoker.launcher import FAILURE_MARK


def main() -> None:
    pipe = take_standard_input()
    chosen = json.loads(pipe.readline())
    threading.Thread(target=_end_with_parent, args=[pipe], daemon=True).start()
    try:
        if unknown := sorted(chosen.keys() - Settings.model_fields.keys()):
            raise SettingsError(f"There is no setting {unknown[0]!r}. See `stoker serve --help`.")
        settings = Settings.load(**chosen)

        from stoker.cli.startup import run_server

        run_server(settings)
    except StokerError as error:
        print(FAILURE_MARK + json.dumps(str(error)), flush=True)
        sys.exit(1)


def _end_with_parent(pipe: BinaryIO) -> None:
    """The parent writes to ask for the end. The pipe closes even if it gets `kill -9`."""
    pipe.read(1)
    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    main()
