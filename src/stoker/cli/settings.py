"""Every setting, declared once. Each is a flag, a `STOKER_*` variable and a line of `.env`."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from stoker.core.errors import SettingsError
from stoker.core.models import Precision

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_ENV_FILE = Path(".env")


def _split_commas(value: Any) -> Any:
    return (
        [part.strip() for part in value.split(",") if part.strip()]
        if isinstance(value, str)
        else value
    )


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Names = Annotated[list[str], NoDecode, BeforeValidator(_split_commas)]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
AnyCase = BeforeValidator(_lower)


class CacheSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STOKER_", env_file=_ENV_FILE, env_ignore_empty=True, extra="ignore"
    )

    cache_dir: Folder = Field(
        default_factory=lambda: platformdirs.user_cache_path("stoker"),
        description="For quantised weights and saved prefixes. Default: in the user's cache.",
    )

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """Flags win over the environment, and that over `.env`."""
        try:
            return cls(**flags | {"_env_file_encoding": _encoding(_ENV_FILE)})
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            origin = f"--{name.replace('_', '-')}" if name in flags else f"STOKER_{name.upper()}"
            raise SettingsError(
                f"{origin}: {problem['msg'].removeprefix('Value error, ')}."
            ) from None
        except UnicodeError:
            raise SettingsError(f"{_ENV_FILE} is not UTF-8 text. Save it as UTF-8.") from None


class Settings(CacheSettings):
    models: Names = Field(
        [], description=f"Hugging Face names or folders. Default: {DEFAULT_MODEL}."
    )
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(
        8000, ge=0, le=65535, description="The port to listen on; 0 takes a free one."
    )
    threads: int | None = Field(
        None, ge=1, le=1024, description="Compute threads. Default: the usable cores."
    )
    context: int | None = Field(
        None,
        ge=2,
        description="Tokens of prompt and reply. Default: the model's, as memory allows.",
    )
    memory: ByteSize | None = Field(
        None,
        description="What all models may use, such as 8GB. Default: 75% of the machine's.",
    )
    precision: Annotated[Precision, AnyCase] = Field(
        "int8", description="int8, or full to quantise nothing."
    )
    drafting: bool = Field(
        True, description="Guess tokens from the context, and check several in a step."
    )
    step_seconds: float = Field(
        0.25,
        gt=0,
        le=60,
        description="The longest pause that a prompt should put in others' replies.",
    )
    disk_cache: bool = Field(True, description="Keep computed prefixes across restarts.")
    disk_cache_size: ByteSize = Field("10GB", description="The cap on saved prefixes.")  # type: ignore[assignment]
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = Field(
        "info", description="debug, info, warning or error."
    )


def _encoding(path: Path) -> str:
    """Windows editors add a byte-order mark, and PowerShell writes UTF-16."""
    utf16 = path.is_file() and path.read_bytes().startswith(
        (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    )
    return "utf-16" if utf16 else "utf-8-sig"
