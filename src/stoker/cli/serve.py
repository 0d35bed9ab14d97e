"""`stoker serve`."""

from stoker.cli.options import with_settings
from stoker.cli.settings import Settings


@with_settings(Settings, positional="models")
def serve(settings: Settings) -> None:
    """Serve models. Each option is also a STOKER_* variable, or a line of .env."""
    from stoker.cli.startup import run_server

    run_server(settings)
