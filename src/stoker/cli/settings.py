"""Every setting, declared once. Each is a flag, a `STOKER_*` variable and a line of `.env`."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from stoker.cli.variables import PREFIX, read_variables
from stoker.core.errors import SettingsError
from stoker.core.media_hosts import media_host
from stoker.core.models import BackendName, Precision

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_CONFIG = Path("stoker.toml")
_DEFAULT_MODELS_DIR = Path("models")


def _split_commas(value: Any) -> Any:
    return (
        [part.strip() for part in value.split(",") if part.strip()]
        if isinstance(value, str)
        else value
    )


def _split_keys(value: Any) -> Any:
    """Text that holds no key stays, to be refused as an empty key."""
    return _split_commas(value) or ([""] if isinstance(value, str) else value)


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _path_prefix(text: str) -> str:
    if not re.fullmatch(r"[\w.~/-]*", text, re.ASCII):
        raise ValueError("give a path alone, such as /llm")
    return "".join(f"/{part}" for part in text.split("/") if part)


def _plausible(size: ByteSize) -> ByteSize:
    if size < 2**20:
        raise ValueError(f"{int(size)} bytes hold no model. Give a unit, as in 8GB")
    return size


def _holds_tokens(value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
    with suppress(ValidationError, OverflowError):
        if (size := parse(value)) >= 2**16:
            return size
    raise ValueError("Input should be a size of at least 64KiB, with a unit, as in 2GB")


def _holds_a_request(size: ByteSize) -> ByteSize:
    if size < 1000:
        raise ValueError(f"{int(size)} bytes hold no request. Give a unit, as in 32MB")
    return size


Names = Annotated[list[str], BeforeValidator(_split_commas)]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
KvCacheSize = Annotated[ByteSize, WrapValidator(_holds_tokens)]
AnyCase = BeforeValidator(_lower)


class BaseStokerSettings(BaseModel):
    model_config = ConfigDict(validate_default=True, defer_build=True)

    _unused_variables: list[str] = PrivateAttr(default_factory=list)

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """Flags override the environment, and that overrides `.env`."""
        variables = read_variables()
        given = {
            name: value for name, value in variables.items() if value and name in cls.model_fields
        }
        try:
            settings = cls.model_validate(given | flags)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            origin = f"--{name.replace('_', '-')}" if name in flags else PREFIX + name.upper()
            raise SettingsError(
                f"{origin}: {problem['msg'].removeprefix('Value error, ')}."
            ) from None
        settings._unused_variables = sorted(variables.keys() - given.keys() - flags.keys())
        return settings

    @property
    def unused_variables(self) -> list[str]:
        """Those that were empty, or that name no setting. Each is given as a setting's name is."""
        return self._unused_variables


class FolderSettings(BaseStokerSettings):
    models_dir: Folder | None = Field(
        None, description="A folder of models. Default: ./models, if it exists and none is named."
    )

    def models_folder(self, *, by_default: bool) -> Path | None:
        if self.models_dir and not self.models_dir.is_dir():
            raise SettingsError(f"--models-dir: {self.models_dir} is not a folder.")
        usual = by_default and _DEFAULT_MODELS_DIR.is_dir()
        return self.models_dir or (_DEFAULT_MODELS_DIR.absolute() if usual else None)


class CacheSettings(BaseStokerSettings):
    cache_dir: Folder = Field(
        default_factory=lambda: platformdirs.user_cache_path("stoker"),
        description="For quantised weights and the prefix cache. Default: in the user's cache.",
    )


class DataSettings(BaseStokerSettings):
    data_dir: Folder = Field(
        default_factory=lambda: platformdirs.user_data_path("stoker"),
        description="For stored responses, and models pulled from Ollama's registry. Default: in "
        "the user's data folder.",
    )

    @property
    def model_store(self) -> Path:
        return self.data_dir / "models"


class Settings(CacheSettings, DataSettings, FolderSettings):
    models: Names = Field(
        [],
        description="Hugging Face names (owner/repo, or owner/repo:Q4_K_M), folders, GGUF or ONNX "
        "files, or Ollama's names, of models or LoRA adapters. "
        f"Default: {DEFAULT_MODEL} and {DEFAULT_EMBEDDING_MODEL}.",
    )
    all_models: bool = Field(
        False,
        description="Serve all that `stoker list` shows, and new downloads too. Also lets in pages "
        "and apps on this machine, as Ollama does.",
    )
    manage_models: bool = Field(
        False, description="Let requests download, delete and unload models."
    )
    admin_key: Annotated[list[str], BeforeValidator(_split_keys)] = Field(
        [], repr=False, description="A key that alone may manage models. Repeatable."
    )
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(
        8000, ge=0, le=65535, description="The port to listen on; 0 takes a free one."
    )
    api_key: Annotated[list[str], BeforeValidator(_split_keys)] = Field(
        [], repr=False, description="A key that clients must send. Repeatable."
    )
    api_key_file: Folder | None = Field(None, description="A file of such keys, one on each line.")
    open_access: bool = Field(False, description="Listen beyond this machine with no key.")
    tls_cert: Folder | None = Field(None, description="A PEM certificate chain, to serve HTTPS.")
    tls_key: Folder | None = Field(None, description="Its private key, if that is another file.")
    cors_origin: Names = Field(
        [], description="A site whose pages may call the server, or '*'. Repeatable."
    )
    allowed_host: Names = Field(
        [], description="A name that the server answers to besides localhost, or '*'. Repeatable."
    )
    allowed_media_domains: Annotated[
        list[Annotated[str, AfterValidator(media_host)]], BeforeValidator(_split_commas)
    ] = Field([], description="A HOST or HOST:PORT from which images may be fetched. Repeatable.")
    root_path: Annotated[str, AfterValidator(_path_prefix)] = Field(
        "", description="The path that a proxy leaves in front of each route, such as /llm."
    )
    threads: int | None = Field(
        None, ge=1, le=1024, description="Compute threads. Default: the usable cores."
    )
    context: int | None = Field(
        None,
        ge=2,
        description="Tokens of prompt and reply. Default: the model's, as memory allows.",
    )
    memory: Annotated[ByteSize, AfterValidator(_plausible)] | None = Field(
        None,
        description="What all models may use, such as 8GB. Default: 75% of the machine's.",
    )
    kv_cache_size: KvCacheSize | None = Field(
        None,
        description="A fixed size for each model's KV cache, such as 2GB. Default: it grows into "
        "free memory.",
    )
    precision: Annotated[Precision, AnyCase] = Field(
        "int8", description="int8, int4 to save memory, or full to quantise nothing."
    )
    backend: Annotated[BackendName, AnyCase] | None = Field(
        None,
        description="native, openvino, llamacpp or torch. Default: chosen by looking at the model.",
    )
    device: str | None = Field(None, description="Such as cpu or gpu, in the back end's own words.")
    trust_model_code: bool = Field(
        False, description="Load pickled weights and a model's own Python. Both can run anything."
    )
    alias: Names = Field(
        [], description="ALIAS=MODEL, for clients with a fixed name. '*=MODEL' takes any name."
    )
    idle_unload_seconds: float | None = Field(
        None, gt=0, description="Unload a model after this long unused. Default: never."
    )
    truncate_embeddings: bool = Field(
        False, description="Cut texts that are too long to embed or rerank, and do not refuse them."
    )
    config: Folder | None = Field(
        None, description="Settings for each model. Default: ./stoker.toml, if it exists."
    )
    store_url: str | None = Field(
        None, repr=False, description="A PostgreSQL URL, for replicas to share responses and jobs."
    )
    response_retention_days: float = Field(30, gt=0, description="How long responses are stored.")
    file_retention_days: float = Field(
        30, gt=0, le=36_500, description="How long files and ended batches are stored."
    )
    storage_per_key: Annotated[ByteSize, AfterValidator(_holds_a_request)] = Field(
        "10GB", description="The cap on each API key's files and jobs."
    )  # type: ignore[assignment]
    drafting: bool = Field(
        True, description="No speculative decoding, which verifies several tokens in a step."
    )
    draft: str | None = Field(
        None, description="A small model that drafts tokens for the first language model named."
    )
    lora_base: str | None = Field(
        None, description="The model that LoRA adapters are applied to. Default: each one's own."
    )
    mmproj: Folder | None = Field(
        None, description="The mmproj file of the first model named. Default: found beside it."
    )
    step_seconds: float = Field(
        0.25,
        gt=0,
        le=60,
        description="The target length of a step that mixes prefill with decoding.",
    )
    disk_cache: bool = Field(True, description="Do not keep the prefix cache across restarts.")
    disk_cache_size: ByteSize = Field("10GB", description="The cap on the disk cache.")  # type: ignore[assignment]
    weight_cache_size: Annotated[ByteSize, AfterValidator(_plausible)] = Field(
        "30GB", description="The cap on quantised weights."
    )  # type: ignore[assignment]
    max_queue: int = Field(256, ge=0, description="How many requests may wait for each model.")
    queue_timeout: float = Field(240, gt=0, description="The seconds that one may wait.")
    max_body_size: Annotated[ByteSize, AfterValidator(_holds_a_request)] = Field(
        "32MB", description="The largest request."
    )  # type: ignore[assignment]
    max_audio_size: Annotated[ByteSize, AfterValidator(_holds_a_request)] = Field(
        "1GB", description="The largest recording to transcribe."
    )  # type: ignore[assignment]
    max_file_size: Annotated[ByteSize, AfterValidator(_holds_a_request)] = Field(
        "200MB", description="The largest file of requests for a batch."
    )  # type: ignore[assignment]
    stall_seconds: float = Field(
        120, ge=1, description="Restart a worker that neither answers nor computes for this long."
    )
    grace_seconds: float = Field(30, ge=0, description="How long requests may run after SIGTERM.")
    log_format: Annotated[Literal["text", "json"], AnyCase] = Field(
        "text", description="text or json."
    )
    log_content: bool = Field(False, description="Put prompts and replies in the log and in spans.")
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = Field(
        "info", description="debug, info, warning or error."
    )
