"""What a user sees once the server is ready."""

import json
from collections.abc import Iterator

from stoker import __version__
from stoker.cli.settings import Settings
from stoker.core.backend import Limits
from stoker.core.console import command_line
from stoker.core.models import PREFIXES_FOLDER
from stoker.runtime.model import Model
from stoker.runtime.pool import Pool


def print_banner(settings: Settings, pool: Pool, port: int) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    scheme = "https" if settings.tls_cert else "http"
    url = f"{scheme}://[{host}]:{port}/v1" if ":" in host else f"{scheme}://{host}:{port}/v1"
    key = ' -H "Authorization: Bearer $KEY"' if settings.api_key or settings.api_key_file else ""
    folder = settings.cache_dir / PREFIXES_FOLDER
    prefix_cache = f"saved in {folder}" if settings.disk_cache else "in memory only"
    lines = [
        f"Stoker {__version__} is ready",
        f"  Base URL      {url}",
        f"  Chat          {url.removesuffix('/v1')}",
        *(line for model in pool.registry.models for line in _model_lines(model)),
        f"  Prefix cache  {prefix_cache}",
        "",
        f"  curl {_first_request(url, pool)}{key}",
    ]
    print("", *lines, "", sep="\n", flush=True)


def _first_request(url: str, pool: Pool) -> str:
    if chats := pool.registry.models_for("generation"):
        body = {
            "model": chats[0].source.id,
            "messages": [{"role": "user", "content": "Hello!"}],
            "temperature": 0,
            "max_tokens": 100,
        }
        return f"{url}/chat/completions -d {command_line([json.dumps(body)])}"
    if pool.registry.models_for("transcription"):
        return f"{url}/audio/transcriptions -F file=@speech.mp3"
    return f"{url}/models"


def _model_lines(model: Model) -> Iterator[str]:
    if model.base:
        kind = "Preset" if model.config.preset_of else "Adapter"
        yield f"  {kind:<14}{model.source.id} (over {model.base.source.id})"
        return
    yield f"  Model         {_describe(model)}"
    if model.worker and isinstance(limits := model.worker.limits, Limits):
        growth = ", and grows into free memory" if limits.max_growth else ""
        yield f"    KV cache    {limits.capacity:,} tokens{growth}"
    if draft := model.config.draft:
        yield f"    Draft       {draft.id}"


def _describe(model: Model) -> str:
    if model.source.task == "transcription":
        state = f") on {model.worker.backend}" if model.worker else ", loads on first use)"
        return f"{model.source.id} (speech to text{state}"
    state = f"context {model.context:,} tokens" if model.worker else "loads on first use"
    purpose = {"embedding": "embeddings, ", "rerank": "reranking, "}.get(model.source.task, "")
    backend = f" on {model.worker.backend}" if model.worker else ""
    return f"{model.source.id} ({purpose}{state}){backend}"
