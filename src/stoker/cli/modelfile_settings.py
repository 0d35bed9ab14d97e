"""What a model from Ollama keeps of its Modelfile."""

import logging
from dataclasses import dataclass
from functools import cache
from typing import Annotated

from pydantic import Field

from stoker.core.errors import InvalidRequestError
from stoker.core.models import ModelSource
from stoker.dialects.options import SamplingBody, Stops, TokenLimit
from stoker.runtime.serving_config import Defaults

log = logging.getLogger(__name__)

_OLLAMAS_SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "repeat_last_n": 64}
"""A Modelfile states only what differs from these."""


class _Parameters(SamplingBody):
    num_ctx: Annotated[int, Field(ge=2)] | None = None
    num_predict: TokenLimit = 0
    stop: Stops = Field(default_factory=list)


@dataclass(frozen=True, slots=True)
class ModelfileSettings:
    defaults: Defaults
    context: int | None = None


def modelfile_settings(source: ModelSource) -> ModelfileSettings:
    if not (modelfile := source.modelfile):
        return ModelfileSettings(Defaults())
    usable = {key: value for key, value in modelfile.parameters.items() if _is_usable(key, value)}
    if source.adapter:  # Its context is its base's.
        usable.pop("num_ctx", None)
    if unused := sorted(modelfile.parameters.keys() - usable):
        _mention_once(source.id, ", ".join(unused))
    parameters = _Parameters.parse(usable)
    defaults = Defaults(
        system=modelfile.system,
        examples=modelfile.messages,
        stop=tuple(filter(None, parameters.stop)),
        max_tokens=max(parameters.num_predict, 0) or None,
        sampling=_OLLAMAS_SAMPLING | parameters.sampling(),
    )
    # As in Ollama, it is cut to what the model was trained for.
    context = parameters.num_ctx and min(parameters.num_ctx, source.context or parameters.num_ctx)
    return ModelfileSettings(defaults, context)


def _is_usable(key: str, value: object) -> bool:
    try:
        return not _Parameters.parse({key: value}).model_extra
    except InvalidRequestError:
        return False


@cache
def _mention_once(model: str, parameters: str) -> None:
    log.info("%s: these parameters of its Modelfile are not applied: %s.", model, parameters)
