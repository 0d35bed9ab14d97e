"""Runs the gateway in this process, so that signals reach it and no key is on a command line."""

import ipaddress
import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stoker.core.errors import SettingsError
from stoker.core.extras import install_command
from stoker.gateway.addresses import read_replicas, replica_url
from stoker.gateway.roster import RosterConfig

_TUNING = (
    "--policy cache_aware --cache-threshold 0.2",
    # A CPU is busy with a handful of requests, where a GPU takes dozens.
    "--balance-abs-threshold 2 --balance-rel-threshold 1.25",
    # Sending a conversation to a new replica, only to warm it, costs seconds of prefill.
    "--worker-warmup-secs 0 --worker-warmup-divert-every 0",
    # A long prefill is minutes of silence. A replica finds its own stalls, and tells /health.
    "--request-timeout-secs 7200 --worker-wedge-secs 7200 --disable-circuit-breaker",
    "--health-check-interval-secs 1 --health-failure-threshold 1 --health-success-threshold 1",
    "--worker-startup-check-interval 1 --disable-load-monitoring",
    # Together the pauses outlast a health check, so the last try knows which replicas are left.
    "--retry-max-retries 3 --retry-initial-backoff-ms 400 --retry-backoff-multiplier 2",
    # The replicas tokenise and store.
    "--disable-tokenizer-autoload --history-backend none --max-background-responses 0",
    "--prometheus-host 127.0.0.1",
    # It warns twice a second of a replica that is away. The roster says so once.
    "--log-level error",
)
# Prompts go straight to the replicas, whatever proxy the machine uses for the web.
_ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "NO_PROXY": "*", "no_proxy": "*"}


def run_gateway(
    host: str, port: int, keys: list[str], *, urls: list[str], file: Path | None, flags: list[str]
) -> None:
    """`file` lists more replicas than `urls`, and `flags` override our tuning."""
    try:
        from smg.launch_router import launch_router, parse_router_args
    except ImportError:
        raise SettingsError(f"The gateway is an extra: {install_command('cluster')}") from None

    replicas = list(map(replica_url, urls))
    if file:
        read_replicas(file)
    admin_key = secrets.token_hex()

    ours = [*" ".join(_TUNING).split(), f"--host={host}", f"--port={port}", *_key_flags(keys)]
    chosen = parse_router_args([*ours, *flags])
    if not (replicas or file or chosen.selected_discovery_provider()):
        raise SettingsError("Name the replicas, as in: stoker gateway http://10.0.0.2:8000")
    # With no such key, any client could add a replica, and be sent others' prompts.
    admin = parse_router_args([f"--control-plane-api-keys=stoker:stoker:admin:{admin_key}"])
    chosen.control_plane_api_keys += admin.control_plane_api_keys

    url = _own_url(chosen)
    config = RosterConfig(
        url, admin_key, replicas, str(file) if file else None, next(iter(keys), None)
    )
    os.environ.update(_ENVIRONMENT)
    print(f"Base URL  {url}/v1", flush=True)
    with _keeping_roster(config), suppress(KeyboardInterrupt):
        try:
            launch_router(chosen)
        except (RuntimeError, ValueError) as error:
            raise SettingsError(f"The gateway cannot start: {error}") from None


def _key_flags(keys: list[str]) -> list[str]:
    """The gateway checks a client's key, and then sends that same key on to the replica."""
    return [
        f"--tenant-api-key=key{number}:{key}" if number > 1 else f"--api-key={key}"
        for number, key in enumerate(keys, 1)
    ]


def _own_url(chosen: Any) -> str:
    address = ipaddress.ip_address(chosen.host)
    if address.is_unspecified:
        address = ipaddress.ip_address("::1" if address.version == 6 else "127.0.0.1")
    host = f"[{address}]" if address.version == 6 else address
    return f"{'https' if chosen.server_cert_path else 'http'}://{host}:{chosen.port}"


@contextmanager
def _keeping_roster(config: RosterConfig) -> Iterator[None]:
    """In a process of its own, as the gateway never returns to Python while it runs."""
    command = [sys.executable, "-m", "stoker.gateway.roster"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as roster:
        print(json.dumps(asdict(config)), file=roster.stdin, flush=True)
        yield
