"""`stoker.toml`: settings for each model, which override the flags."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from stoker.cli.settings import AnyCase, KvCacheSize
from stoker.core.errors import SettingsError
from stoker.core.models import AdapterFacts, BackendName, Pooling, Precision, Task
from stoker.dialects.options import SamplingBody
from stoker.formats.settings_text import read_text

_UNQUOTED_NAME = re.compile(r"""^\s*\[models\.[^"'\]]*[/: ][^\]]""", re.MULTILINE)
_PASTED = re.compile("[\u00a0\u2018\u2019\u201c\u201d]")
_FOR_EMBEDDING = {"pooling", "prompts"}
_FOR_REQUESTS = {"template", "max_tokens", *SamplingBody.model_fields}
_FOR_GENERATION = {"draft", "kv_cache_size", *_FOR_REQUESTS}
_FOR_ADAPTERS = {"owner", *_FOR_REQUESTS}


class ModelSettings(SamplingBody):
    """Its sampling fields, and their bounds, are a request's."""

    model_config = ConfigDict(extra="forbid")

    context: Annotated[int, Field(ge=2)] | None = None
    kv_cache_size: KvCacheSize | None = None
    backend: Annotated[BackendName, AnyCase] | None = None
    device: str | None = Field(None, coerce_numbers_to_str=True)
    precision: Annotated[Precision, AnyCase] | None = None
    batch_size: Annotated[int, Field(ge=2)] | None = None
    draft: Annotated[str, Field(min_length=1)] | None = None
    mlock: bool = False
    owner: str | None = None
    template: str | None = None
    """In the file, the path of a Jinja file; once read, its text."""
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    pooling: Annotated[Pooling, AnyCase] | None = None
    prompts: dict[str, str] = Field(default_factory=dict)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_as_number(cls, value: object, about: ValidationInfo) -> object:
        if isinstance(value, bool) and about.field_name != "mlock":
            raise ValueError("Input should be a number or a text")
        return value


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    models: dict[str, ModelSettings] = {}


def read_model_settings(path: Path) -> dict[str, ModelSettings]:
    text = read_text(path)
    try:
        models = _File.model_validate(tomllib.loads(text)).models
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.{_hint(text)}") from None
    except ValidationError as error:
        raise SettingsError(f"{path}: {_explain(error)}") from None
    for name, settings in models.items():
        if settings.template:
            try:
                settings.template = _read_template(path.parent, settings.template)
            except SettingsError as error:
                raise SettingsError(f"{path}: template of {name}: {error}") from None
    return models


def _read_template(folder: Path, name: str) -> str:
    if "{{" in name or "{%" in name:
        raise SettingsError("give the path of a file that holds the template, not its text.")
    return read_text(folder / Path(name.replace("\\", "/")).expanduser())


def _hint(text: str) -> str:
    if _PASTED.search(text):
        return " Replace curly quotes and no-break spaces, which come with pasted text."
    if _UNQUOTED_NAME.search(text):
        return ' Put a model\'s name in quotes, as in [models."owner/name"].'
    return " Write a Windows path in 'single quotes'." if "\\" in text else ""


def refuse_misplaced(
    path: Path, model: str, settings: ModelSettings, task: Task, adapter: AdapterFacts | None = None
) -> None:
    if adapter and (keys := sorted(settings.model_fields_set - _FOR_ADAPTERS)):
        raise SettingsError(
            f"{path}: {keys[0]} of {model} has no effect on an adapter. Set it for its base, "
            f"{adapter.base}."
        )
    misplaced = set() if task == "generation" else set(_FOR_GENERATION)
    misplaced |= set() if task == "embedding" else _FOR_EMBEDDING
    if keys := sorted(settings.model_fields_set & misplaced):
        raise SettingsError(
            f"{path}: {keys[0]} of {model} has no effect on a model for {task}. Leave it out."
        )


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    location = [str(step) for step in problem["loc"]]
    if len(location) < 3:
        return f'{location[-1]!r} is out of place. Settings go under [models."NAME"].'
    model, key = location[1:3]
    if problem["type"] != "extra_forbidden":
        reason = problem["msg"].removeprefix("Value error, ")
        return f"{key} of {model}: {reason}, not {problem['input']!r}."
    known = sorted(ModelSettings.model_fields)
    if close := difflib.get_close_matches(key.lower(), known, n=1):
        return f"{key} of {model} is not a setting. Did you mean {close[0]}?"
    if isinstance(problem["input"], dict):
        return f'a name with a dot needs quotes, as in [models."{model}.{key}"].'
    return f"{key} of {model} is not a setting. There are {', '.join(known)}."
