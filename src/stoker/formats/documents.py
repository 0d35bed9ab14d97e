"""Models' JSON files as typed objects. An error names the file and the key."""

import json
import textwrap
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from stoker.core.errors import ModelError
from stoker.formats.files import read_json

_LONGEST_QUOTE = 60


def _printable(name: str) -> str:
    if not name.isprintable():
        raise ValueError("should have only printable characters")
    return name


Name = Annotated[str, AfterValidator(_printable)]
"""Fit to be part of a path, or of a message."""


class JsonDocument(BaseModel):
    """`50.0` and `"50"` are read as 50, and null as if the key were absent."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True, validate_default=True)

    @classmethod
    def read(cls, path: Path, *, optional: bool = False) -> Self:
        return cls.parse(read_json(path, optional=optional), path)

    @classmethod
    def parse(cls, data: object, origin: Path | str) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise ModelError(f"{origin}: {_explain(error)}") from None

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}


def as_list(value: object) -> object:
    """For a key that holds one item or a list of them."""
    return value if isinstance(value, list) else [value]


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"])) or "its content"
    if problem["type"] == "missing":
        return f"{key} is missing. Add it."
    quote = textwrap.shorten(json.dumps(problem["input"]), _LONGEST_QUOTE, placeholder=" ...")
    if problem["type"] in ("model_type", "dict_type"):
        return f"{key} is {quote}, and should be an object."
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    return f"{key} is {quote}, and {reason}."
