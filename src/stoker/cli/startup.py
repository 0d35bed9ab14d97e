"""From settings to a running server."""

import asyncio
from contextlib import suppress

from stoker.cli.banner import print_banner
from stoker.cli.logs import configure_logging
from stoker.cli.offers import create_pool
from stoker.cli.settings import Settings
from stoker.server.options import ServerOptions
from stoker.server.serving import listen, serve


def run_server(settings: Settings) -> None:
    configure_logging(settings.log_level)
    options = ServerOptions(settings.data_dir, settings.response_retention_days)
    with listen(settings.host, settings.port) as listener, suppress(KeyboardInterrupt):
        pool = create_pool(settings)
        port = listener.getsockname()[1]
        asyncio.run(serve(pool, options, listener, lambda: print_banner(settings, pool, port)))
