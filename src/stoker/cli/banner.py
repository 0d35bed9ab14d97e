"""What a user sees once the server is ready."""

import json
import shlex

from stoker import __version__
from stoker.cli.settings import Settings
from stoker.core.models import PREFIXES_FOLDER
from stoker.runtime.pool import Pool


def print_banner(settings: Settings, pool: Pool, port: int) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    url = f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"
    body = {"model": pool.models[0].source.id, "messages": [{"role": "user", "content": "Hello!"}]}
    prefixes = settings.cache_dir / PREFIXES_FOLDER if settings.disk_cache else "not saved"
    lines = [
        f"Stoker {__version__} is ready",
        f"  Base URL  {url}",
        *(
            f"  Model     {model.source.id} (context {model.context:,} tokens)"
            for model in pool.models
        ),
        f"  Prefixes  {prefixes}",
        "",
        f"  curl {url}/chat/completions -d {shlex.quote(json.dumps(body))}",
    ]
    print("", *lines, "", sep="\n", flush=True)
