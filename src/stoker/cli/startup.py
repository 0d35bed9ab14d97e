"""From settings to a running server."""

from contextlib import suppress
from datetime import timedelta
from functools import partial

from stoker.cli.access import read_certificate, read_hosts, read_keys, read_origins
from stoker.cli.api_keys import admin_keys
from stoker.cli.banner import print_banner
from stoker.cli.pool import create_pool
from stoker.cli.settings import Settings
from stoker.core.logs import configure_logging
from stoker.server.access import is_loopback
from stoker.server.keys import Keys
from stoker.server.options import ServerOptions
from stoker.server.serving import listen, serve


def run_server(settings: Settings) -> None:
    configure_logging(settings.log_level, settings.log_format)
    with listen(settings.host, settings.port) as listener, suppress(KeyboardInterrupt):
        address, port = listener.getsockname()[:2]
        options = _server_options(settings, loopback=is_loopback(address))
        announce = partial(print_banner, settings, port=port)
        serve(partial(create_pool, settings), options, listener, announce)


def _server_options(settings: Settings, *, loopback: bool) -> ServerOptions:
    admins = admin_keys(settings)
    return ServerOptions(
        data_dir=settings.data_dir,
        response_retention_days=settings.response_retention_days,
        file_retention_seconds=timedelta(days=settings.file_retention_days).total_seconds(),
        storage_per_key_bytes=settings.storage_per_key,
        store_url=settings.store_url,
        keys=read_keys(settings, loopback=loopback, admins=admins),
        manage_models=settings.manage_models,
        admin_keys=Keys(admins),
        origins=read_origins(settings),
        local_origins=settings.all_models,
        hosts=read_hosts(settings, loopback=loopback),
        certificate=read_certificate(settings),
        root_path=settings.root_path,
        max_body_bytes=settings.max_body_size,
        max_audio_bytes=settings.max_audio_size,
        max_file_bytes=settings.max_file_size,
        grace_seconds=settings.grace_seconds,
        log_content=settings.log_content,
    )
