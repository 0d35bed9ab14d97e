"""Which of a repository's files make up the model that a name means."""

import re
from fnmatch import fnmatch

from stoker.catalog.folders import gguf_stem, is_gguf_model, plain_onnx
from stoker.core.errors import NoSuchModelError

_DESCRIPTIONS = (
    *("*.json", "*.jinja", "*.py", "additional_chat_templates/*.jinja"),
    *("[0-9]_*/config.json", "[0-9]_*/model.safetensors"),  # sentence-transformers' modules
)
_QUANTISATION = re.compile(r"(?:UD-)?(?:[IT]?Q\d\w*|B?F16|F32|MXFP4\w*)$", re.IGNORECASE)


def descriptions(files: list[str]) -> list[str]:
    return _matching(files, *_DESCRIPTIONS)


def weights(files: list[str], *, prefer_onnx: bool) -> list[str]:
    """Only the preferred kind that the repository has. Empty if it has none but GGUF."""
    onnx = _with_data(files, plain_onnx(_matching(files, "*.onnx", "onnx/*.onnx")))
    kinds = (
        _matching(files, "openvino_model.*"),
        onnx if prefer_onnx else [],
        _matching(files, "model*.safetensors"),
        _matching(files, "pytorch_model*.bin"),
        onnx,
    )
    return next(filter(None, kinds), [])


def variants(files: list[str]) -> dict[str, list[str]]:
    """The files of each GGUF model, or else of each ONNX one, under the name that chooses it."""
    return ggufs(files) or {
        _stem(file).removeprefix("model_"): _with_data(files, file)
        for file in _matching(files, "*.onnx", "onnx/*.onnx")
    }


def ggufs(files: list[str]) -> dict[str, list[str]]:
    """The parts of each model, under its quantisation or, where that is not unique, its name."""
    models: dict[str, list[str]] = {}
    for file in sorted(filter(is_gguf_model, files)):
        models.setdefault(_stem(file), []).append(file)
    labels = {stem: found[0] if (found := _QUANTISATION.search(stem)) else stem for stem in models}
    taken = list(labels.values())
    return {
        labels[stem] if taken.count(labels[stem]) == 1 else stem: models[stem] for stem in models
    }


def variant_files(repository: str, files: list[str], variant: str | None) -> list[str]:
    """The first is the one to load."""
    models = variants(files)
    if not models:
        wanted = "GGUF or ONNX files" if variant else "safetensors, OpenVINO, ONNX or GGUF weights"
        raise NoSuchModelError(f"{repository} holds no {wanted}.")
    for label, parts in models.items():
        names = (label.lower(), _stem(parts[0]).lower())
        if _stem(variant).lower() in names if variant else len(models) == 1:
            return parts
    raise NoSuchModelError(
        f"Name one of the quantisations of {repository}, as in {repository}:{next(iter(models))}. "
        f"It has {', '.join(models)}."
    )


def _stem(file: str) -> str:
    return gguf_stem(file.rpartition("/")[2]).removesuffix(".onnx")


def _with_data(files: list[str], onnx: str | None) -> list[str]:
    return sorted(file for file in files if onnx and file.startswith(onnx))


def _matching(files: list[str], *patterns: str) -> list[str]:
    return [
        file
        for file in files
        if any(
            fnmatch(file, pattern) and file.count("/") == pattern.count("/") for pattern in patterns
        )
    ]
