"""Which architectures the OpenVINO graph has. It does not import OpenVINO."""

from dataclasses import MISSING, fields

from stoker.core.errors import UnsupportedModelError
from stoker.models.layers import Architecture, Attention, Layer

_FEATURES = {
    "window",
    "head_norms",
    "embedding_scale",
    "residual_scale",
    "logit_scale",
    "norm_offset",
    "output_norms",
    "quantisation",
    "renames",
}
"""Those that it has, of the ones that a description may leave out."""


def require_graph(model: Architecture) -> None:
    for part in (model, *model.layers, *(layer.mixer for layer in model.layers)):
        if feature := _lacking(part):
            raise UnsupportedModelError(
                f"The OpenVINO graph does not implement this model's {feature}. It runs on the "
                "native back end, on a CPU."
            )


def _lacking(part: object) -> str | None:
    if not isinstance(part, Architecture | Layer | Attention):
        return "recurrent layers"
    used = (
        field.name
        for field in fields(part)
        if field.default is not MISSING and getattr(part, field.name) != field.default
    )
    return next((name.replace("_", " ") for name in used if name not in _FEATURES), None)
