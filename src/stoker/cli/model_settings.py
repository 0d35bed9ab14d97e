"""`stoker.toml`: settings for each model, which override the flags, and presets."""

import difflib
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from stoker.cli.settings import AnyCase, KvCacheSize
from stoker.core.errors import SettingsError
from stoker.core.models import AdapterFacts, BackendName, Pooling, Precision, Task
from stoker.core.names import entry_for
from stoker.dialects.options import SamplingBody, Stops
from stoker.formats.settings_text import read_text
from stoker.runtime.serving_config import Defaults

_UNQUOTED_NAME = re.compile(r"""^\s*\[(models|presets)\.[^"'\]]*[/: ][^\]]""", re.MULTILINE)
_FROM_MODELFILES = {"from": "model", "num_ctx": "context", "num_predict": "max_tokens"}
_PASTED = re.compile("[\u00a0\u2018\u2019\u201c\u201d]")


class RequestSettings(SamplingBody):
    """What a model and a preset both have. The sampling fields and their bounds are a request's."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    owner: str | None = None
    template: str | None = None
    """In the file, the path of a Jinja file; once read, its text."""
    system: str | None = None
    stop: Stops | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_as_number(cls, value: object, about: ValidationInfo) -> object:
        if isinstance(value, bool) and about.field_name != "mlock":
            raise ValueError("Input should be a number or a text")
        return value

    def defaults(self) -> Defaults:
        return Defaults(
            template=self.template,
            system=self.system,
            stop=None if self.stop is None else tuple(filter(None, self.stop)),
            max_tokens=self.max_tokens,
            sampling=self.sampling(),
        )


class ModelSettings(RequestSettings):
    context: Annotated[int, Field(ge=2)] | None = None
    kv_cache_size: KvCacheSize | None = None
    backend: Annotated[BackendName, AnyCase] | None = None
    device: str | None = Field(None, coerce_numbers_to_str=True)
    precision: Annotated[Precision, AnyCase] | None = None
    batch_size: Annotated[int, Field(ge=2)] | None = None
    draft: Annotated[str, Field(min_length=1)] | None = None
    mmproj: Path | None = None
    mlock: bool = False
    pooling: Annotated[Pooling, AnyCase] | None = None
    prompts: dict[str, str] = Field(default_factory=dict)


class PresetSettings(RequestSettings):
    model: Annotated[str, Field(min_length=1)]


class ConfigFile(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    models: dict[str, ModelSettings] = {}
    presets: dict[str, PresetSettings] = {}

    def settings_of(self, model: str, among: Collection[str] = ()) -> ModelSettings:
        """A section may spell the name as a request may. `among` are all that are served."""
        return entry_for(model, self.models, among) or ModelSettings.parse({})


_FOR_EMBEDDING = {"pooling", "prompts"}
_FOR_ADAPTERS = set(RequestSettings.model_fields)
_FOR_GENERATION = {"draft", "kv_cache_size", *_FOR_ADAPTERS} - {"owner"}


def read_config(path: Path) -> ConfigFile:
    text = read_text(path)
    try:
        file = ConfigFile.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.{_hint(text)}") from None
    except ValidationError as error:
        raise SettingsError(f"{path}: {_explain(error)}") from None
    for name, settings in (*file.models.items(), *file.presets.items()):
        if settings.template:
            try:
                settings.template = _read_template(path.parent, settings.template)
            except SettingsError as error:
                raise SettingsError(f"{path}: template of {name}: {error}") from None
    for own in file.models.values():
        if own.mmproj:
            own.mmproj = _beside(path.parent, str(own.mmproj)).absolute()
    return file


def _read_template(folder: Path, name: str) -> str:
    if "{{" in name or "{%" in name:
        raise SettingsError("give the path of a file that holds the template, not its text.")
    return read_text(_beside(folder, name))


def _beside(folder: Path, name: str) -> Path:
    return folder / Path(name.replace("\\", "/")).expanduser()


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
    misplaced |= {"context", "batch_size"} if task == "transcription" else set()
    if keys := sorted(settings.model_fields_set & misplaced):
        raise SettingsError(
            f"{path}: {keys[0]} of {model} has no effect on a model for {task}. Leave it out."
        )


def _explain(error: ValidationError) -> str:
    problem = min(error.errors(), key=lambda each: each["type"] == "missing")
    location = [str(step) for step in problem["loc"]]
    if len(location) < 3:
        return (
            f'{location[-1]!r} is out of place. Settings go under [models."NAME"] or '
            '[presets."NAME"].'
        )
    section, name, key = location[:3]
    if problem["type"] == "missing":
        return f'the preset {name} needs the model that it is for, as in model = "llama3.2".'
    if problem["type"] != "extra_forbidden":
        reason = problem["msg"].removeprefix("Value error, ")
        return f"{key} of {name}: {reason}, not {problem['input']!r}."
    if section == "presets" and key in ModelSettings.model_fields:
        return f"{key} of {name} cannot be set for a preset. Set it for its model."
    known = sorted((PresetSettings if section == "presets" else ModelSettings).model_fields)
    close = difflib.get_close_matches(key.lower(), known, n=1)
    if ours := _FROM_MODELFILES.get(key.lower()) or next(iter(close), None):
        return f"{key} of {name} is not a setting. Did you mean {ours}?"
    if isinstance(problem["input"], dict):
        return f'a name with a dot needs quotes, as in [{section}."{name}.{key}"].'
    return f"{key} of {name} is not a setting. There are {', '.join(known)}."
