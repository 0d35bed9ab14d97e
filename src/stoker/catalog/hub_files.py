"""Which of a repository's files make up the model that a name means."""

import re
from fnmatch import fnmatch

from stoker.catalog.folders import plain_onnx
from stoker.catalog.gguf_names import (
    QUANTISATION,
    TREATMENTS,
    by_preference,
    gguf_stem,
    is_gguf_model,
    is_projector,
    kinship,
    subject,
)
from stoker.core.errors import NoSuchModelError
from stoker.core.models import Format
from stoker.formats import ctranslate2, peft
from stoker.formats.tokenizer_config import VOCABULARIES
from stoker.formats.weight_files import model_safetensors

_MORE_TEMPLATES = "additional_chat_templates/*.jinja"
_DESCRIPTIONS = (
    *("*.json", "*.jinja", "*.py", _MORE_TEMPLATES),
    *("[0-9]_*/config.json", "[0-9]_*/model.safetensors"),  # sentence-transformers' modules
)
_FORMATS: dict[str, Format] = {
    "openvino_model.*": "openvino",
    "*.gguf": "gguf",
    "*.onnx": "onnx",
    "*.safetensors": "safetensors",
    ctranslate2.WEIGHTS: "ctranslate2",
    "*.bin": "pickle",
}
_DEFAULT_QUANTISATIONS = ("Q4_K_M", "Q8_0")
_PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)


def descriptions(repository: str, files: list[str]) -> list[str]:
    tokenizer = next((each for each in VOCABULARIES if set(each) <= set(files)), VOCABULARIES[0])
    for name in ("config.json", *tokenizer):
        if name not in files:
            raise NoSuchModelError(
                f"{repository} has no {name}, which Stoker needs. Look for a GGUF conversion of it."
            )
    return _matching(files, *_DESCRIPTIONS, *tokenizer)


def adapter_descriptions(files: list[str]) -> list[str]:
    """Empty unless the repository holds a PEFT adapter, and no whole model or GGUF file."""
    if peft.CONFIG not in files or weights(files, prefer_onnx=False) or variants(files):
        return []
    vocabularies = (name for each in VOCABULARIES for name in each)
    return _matching(files, "*.json", "*.jinja", _MORE_TEMPLATES, "*.model", *vocabularies)


def weights(files: list[str], *, prefer_onnx: bool) -> list[str]:
    """Only the preferred kind that the repository has. Empty if it has none but GGUF."""
    onnx = _with_data(files, plain_onnx(_matching(files, "*.onnx", "onnx/*.onnx")))
    kinds = (
        _matching(files, "openvino_model.*"),
        onnx if prefer_onnx else [],
        model_safetensors(files),
        _matching(files, "pytorch_model*.bin"),
        onnx,
        [] if variants(files) else _matching(files, ctranslate2.WEIGHTS),
    )
    return next(filter(None, kinds), [])


def format_of(weights: list[str]) -> Format:
    return next(kind for pattern, kind in _FORMATS.items() if fnmatch(weights[0].lower(), pattern))


def variants(files: list[str]) -> dict[str, list[str]]:
    """The files of each GGUF model, or else of each ONNX one, under the name that chooses it."""
    return _ggufs(files) or {
        _stem(file).removeprefix("model_"): _with_data(files, file)
        for file in _matching(files, "*.onnx", "onnx/*.onnx")
    }


def variant_files(repository: str, files: list[str], variant: str | None) -> list[str]:
    """The first is the one to load."""
    if chosen := _choose(files, variant):
        return chosen
    models = variants(files)
    if not models and (accessories := [file for file in files if file.endswith(".gguf")]):
        raise NoSuchModelError(
            f"By their names, the GGUF files of {repository} are accessories of another model. To "
            f"take one all the same, name it, as in {repository}:{accessories[0]}."
        )
    if not models:
        wanted = "GGUF or ONNX files" if variant else "safetensors, OpenVINO, ONNX or GGUF weights"
        raise NoSuchModelError(f"{repository} holds no {wanted}.")
    raise NoSuchModelError(
        f"Name one of the quantisations of {repository}, as in {repository}:{next(iter(models))}. "
        f"It has {', '.join(models)}."
    )


def projectors(files: list[str], model: str) -> list[str]:
    """Those that by their names may be a GGUF model's, best first. One of them is enough."""
    if not is_gguf_model(model):
        return []
    above = (file for file in files if model.startswith(file[: file.rfind("/") + 1]))
    near = by_preference(filter(is_projector, above), model)
    if near and kinship(near[0], model) >= 0:
        return [each for each in near if subject(each) == subject(near[0])]
    # A repository of one model has no other's projector, whatever that is called.
    return near if len({subject(file) for file in files if is_gguf_model(file)}) == 1 else []


def spelt_out(files: list[str], variant: str | None) -> str | None:
    """A name for the model that `variant` means, which means no other among any part of `files`."""
    if variant in files:
        return variant
    chosen = _choose(files, variant) if variant or not weights(files, prefer_onnx=False) else None
    return _stem(chosen[0]) if chosen else None


def _choose(files: list[str], variant: str | None) -> list[str] | None:
    models = variants(files)
    if variant is None:
        defaults = (_meant(models, default) for default in _DEFAULT_QUANTISATIONS)
        return _plainest(
            [*models.values()] if len(models) == 1 else next(filter(None, defaults), [])
        )
    if variant in files and variant.lower().endswith(".gguf"):
        return next(copy for copy in _copies(files) if variant in copy)
    if variant in files and variant.endswith(".onnx"):
        return _with_data(files, variant)
    return None if "/" in variant else _plainest(_meant(models, _stem(variant)))


def _meant(models: dict[str, list[str]], variant: str) -> list[list[str]]:
    """Those that it names exactly, or else those that have this quantisation, however spelt."""
    names = [((label.lower(), _stem(parts[0]).lower()), parts) for label, parts in models.items()]
    exact = [parts for both, parts in names if variant.lower() in both]
    quantisation = _plain(variant).replace("-", "_")
    if exact or not QUANTISATION.fullmatch(quantisation):
        return exact
    return [parts for both, parts in names if quantisation in _words("-".join(both))]


def _plainest(models: list[list[str]]) -> list[str] | None:
    """Of m-Q4_K_M and m-Q4_K_M-imat, the first. None if they differ by more than such a word."""
    stems = [_words(_stem(parts[0])) for parts in models]
    if not stems or any(stem - TREATMENTS != stems[0] - TREATMENTS for stem in stems):
        return None
    return models[stems.index(min(stems, key=len))]


def _words(name: str) -> set[str]:
    return set(re.split(r"[-.]", _plain(name)))


def _plain(name: str) -> str:
    return name.lower().replace("fp16", "f16").replace("fp32", "f32")


def _ggufs(files: list[str]) -> dict[str, list[str]]:
    """One copy of each model, under its quantisation or, where that is not unique, its name."""
    models: dict[str, list[str]] = {}
    copies = _copies([file for file in files if is_gguf_model(file)])
    for copy in [*filter(_is_complete, copies), *copies]:
        models.setdefault(_stem(copy[0]), copy)
    labels = {stem: found[0] if (found := QUANTISATION.search(stem)) else stem for stem in models}
    taken = list(labels.values())
    return {
        labels[stem] if taken.count(labels[stem]) == 1 else stem: models[stem] for stem in models
    }


def _copies(files: list[str]) -> list[list[str]]:
    """Each is a whole file, or the parts of one split. A split comes before its whole."""
    copies: dict[str, list[str]] = {}
    for file in sorted(files):
        copies.setdefault(_PART.sub(r"-of-\1", file), []).append(file)
    return list(copies.values())


def _is_complete(copy: list[str]) -> bool:
    part = _PART.search(copy[0])
    return part is None or len(copy) == int(part[1])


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
