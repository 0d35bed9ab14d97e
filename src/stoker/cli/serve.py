"""`stoker serve`."""

from typing import Any

from typer.core import TyperCommand

from stoker.cli.options import with_settings
from stoker.cli.settings import Settings
from stoker.core.garbage import lasting_imports

GROUPS = {
    "Models": (
        "models all_models models_dir config alias lora_base mmproj manage_models memory "
        "idle_unload_seconds truncate_embeddings"
    ),
    "Running them": "threads context kv_cache_size precision backend device trust_model_code",
    "Access": (
        "host port api_key api_key_file admin_key open_access tls_cert tls_key cors_origin "
        "allowed_host allowed_media_domains root_path"
    ),
    "Caching and scheduling": (
        "cache_dir disk_cache disk_cache_size weight_cache_size drafting draft step_seconds"
    ),
    "Stored data": (
        "data_dir store_url response_retention_days file_retention_days storage_per_key"
    ),
    "Limits, faults and logs": (
        "max_queue queue_timeout max_body_size max_audio_size max_file_size stall_seconds "
        "grace_seconds log_level log_format log_content"
    ),
}
_FLAG_COLUMNS = 26


class GroupedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        """A switch is shown in the one form that changes something."""
        records = {each.name: each.get_help_record(ctx) for each in self.get_params(ctx)}
        for heading, names in GROUPS.items():
            rows = []
            for name in names.split():
                flags, text = records[name] or ("", "")
                is_on = Settings.model_fields[name].default is True
                rows.append((flags.split(" / ")[-1 if is_on else 0].partition(" <")[0], text))
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=_FLAG_COLUMNS)


@with_settings(Settings, positional="models")
def serve(settings: Settings) -> None:
    """Serve models over OpenAI's, Anthropic's and Ollama's APIs.

    Each option is also a STOKER_* variable, or a line of .env. Each switch has an opposite, as
    --open-access has --no-open-access.

    \b
    stoker serve                                 a small default model
    stoker serve owner/repo ./model.gguf         these models
    stoker serve --all-models --port 11434       in Ollama's place
    """
    with lasting_imports():
        from stoker.cli.startup import run_server

    run_server(settings)
