"""What the name of a GGUF file says: whether it is a model, and which model a projector is for."""

import re
from collections.abc import Iterable

QUANTISATION = re.compile(r"(?:UD-)?(?:[IT]?Q\d\w*|B?FP?16|FP?32|MXFP4\w*)$", re.IGNORECASE)
TREATMENTS = frozenset({"ud", "i1", "imat", "imatrix", "mtp", "eagle3", "dflash", "dspark"})
_ENDING = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)
_TYPE = re.compile(
    r"(?<![a-z\d])(?:[it]?q\d(?:_(?:\d|[a-z]{1,3}))*|b?fp?16|fp?32|mxfp4(?:_moe)?)(?![a-z\d])"
)
_WORD = re.compile(r"\d+\.\d+[^\W_]*|[^\W_]+(?:(?<=\d)\.\d+)?")
"""The dot of `Qwen3.5` or `2.2B` parts nothing."""
_FILLERS = TREATMENTS | {"mmproj", "model", "ggml"}
_PRECISIONS = ("f16", "bf16", "", "f32", "q8_0")
"""A projector's, best first. Towers are trained in 16 bits, so F32 is only larger."""


def gguf_stem(name: str) -> str:
    """The same for every part of a split file."""
    return _ENDING.sub("", name)


def is_gguf_model(name: str) -> bool:
    """Not a projector, a head for speculative decoding or an importance matrix.

    A model may have "MTP" or "imatrix" in its name too, but not first, and beside its quantisation.
    """
    stem = _stem(name)
    accessory = (
        "mmproj" in name.lower()
        or stem.startswith(("mtp-", "eagle3-", "dflash-", "dspark-", "imatrix"))
        or ("imatrix" in stem and not re.search(r"q\d|fp\d", stem))
    )
    return bool(_ENDING.search(name)) and not accessory


def is_projector(name: str) -> bool:
    return bool(_ENDING.search(name)) and "mmproj" in _stem(name)


def subject(name: str) -> frozenset[str]:
    """The words that tell which model a file is or is for. `mmproj-model-f16.gguf` has none."""
    return frozenset(_WORD.findall(_TYPE.sub("", _stem(name)))) - _FILLERS


def kinship(projector: str, model: str) -> int:
    """How many words of the model's name the projector's has, or -1 if it has others too.

    A fine-tune often adds words to the name, and keeps the original's projector.
    """
    words = subject(projector)
    return len(words) if words <= subject(model) else -1


def by_preference(projectors: Iterable[str], model: str) -> list[str]:
    """Those named for the model come first, then the deeper in folders, then the better type."""

    def rank(projector: str) -> tuple[int, int, int, str]:
        kind = "".join(_TYPE.findall(_stem(projector))[-1:]).replace("fp", "f")
        precision = (*_PRECISIONS, kind).index(kind)
        return -kinship(projector, model), -projector.count("/"), precision, projector

    return sorted(projectors, key=rank)


def _stem(name: str) -> str:
    return gguf_stem(name).rpartition("/")[2].lower()
