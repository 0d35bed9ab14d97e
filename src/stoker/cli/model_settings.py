"""`stoker.toml`: settings for each model, which go before the flags."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from stoker.cli.settings import AnyCase, read_text
from stoker.core.errors import SettingsError
from stoker.core.models import BackendName, Pooling, Precision, Task
from stoker.dialects.openai import SamplingBody

Positive = Annotated[int, Field(ge=1)]

_FOR_EMBEDDING = {"pooling", "prompts"}
_FOR_GENERATION = {"template", "max_tokens", *SamplingBody.model_fields}


class ModelSettings(SamplingBody):
    """Its sampling fields, and their bounds, are a request's."""

    model_config = ConfigDict(extra="forbid")

    context: Annotated[int, Field(ge=2)] | None = None
    backend: Annotated[BackendName, AnyCase] | None = None
    device: str | None = Field(None, coerce_numbers_to_str=True)
    precision: Annotated[Precision, AnyCase] | None = None
    batch_size: Annotated[int, Field(ge=2)] | None = None
    mlock: bool = False
    owner: str | None = None
    template: str | None = None
    """In the file, the path of a Jinja file; once read, its text."""
    max_tokens: Positive | None = None
    pooling: Annotated[Pooling, AnyCase] | None = None
    prompts: dict[str, str] = Field(default_factory=dict)


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    models: dict[str, ModelSettings] = {}


def read_model_settings(path: Path) -> dict[str, ModelSettings]:
    try:
        models = _File.model_validate(tomllib.loads(read_text(path))).models
    except tomllib.TOMLDecodeError as error:
        hint = " Write a Windows path in 'single quotes'." if "\\" in read_text(path) else ""
        raise SettingsError(f"{path} is not valid TOML: {error}.{hint}") from None
    except ValidationError as error:
        raise SettingsError(f"{path}: {_explain(error)}") from None
    for settings in models.values():
        if settings.template:
            settings.template = read_text(
                path.parent / Path(settings.template.replace("\\", "/")).expanduser()
            )
    return models


def refuse_misplaced(path: Path, model: str, settings: ModelSettings, task: Task) -> None:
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
        return f"{key} of {model}: {problem['msg']}, not {problem['input']!r}."
    if isinstance(problem["input"], dict):
        return f'a name with a dot needs quotes, as in [models."{model}.{key}"].'
    known = sorted(ModelSettings.model_fields)
    close = difflib.get_close_matches(key.lower(), known, n=1)
    return f"{key} of {model} is not a setting. " + (
        f"Did you mean {close[0]}?" if close else f"There are {', '.join(known)}."
    )
