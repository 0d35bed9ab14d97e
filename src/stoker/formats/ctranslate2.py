"""A Whisper model that was converted for CTranslate2, as faster-whisper keeps them.

Its tensors are offered under transformers' names. The file is a header and then, one after another,
each variable's name, shape, type and bytes. A list of aliases ends it.
"""

import math
import re
import struct
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.files import fingerprint_files, read_into, require_file
from stoker.formats.floats import numpy_type

WEIGHTS = "model.bin"
_HEADER = 6, "WhisperSpec", 3
"""The version of the format, the kind of model, and the revision of that."""
_TYPES = ("F32", "I8", "I16", "I32", "F16", "BF16")
_MODULES = {
    "self_attention/layer_norm": ("self_attn_layer_norm",),
    "self_attention/linear_0": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "self_attention/linear_1": ("self_attn.out_proj",),
    "attention/layer_norm": ("encoder_attn_layer_norm",),
    "attention/linear_0": ("encoder_attn.q_proj",),
    "attention/linear_1": ("encoder_attn.k_proj", "encoder_attn.v_proj"),
    "attention/linear_2": ("encoder_attn.out_proj",),
    "ffn/layer_norm": ("final_layer_norm",),
    "ffn/linear_0": ("fc1",),
    "ffn/linear_1": ("fc2",),
    "embeddings": ("embed_tokens",),
    "position_encodings": ("embed_positions",),
    **{same: (same,) for same in ("conv1", "conv2", "layer_norm")},
}
"""Several are the equal parts of one matrix."""
_KINDS = {
    "weight": "weight",
    "gamma": "weight",
    "encodings": "weight",
    "bias": "bias",
    "beta": "bias",
}
_NAME = re.compile(r"(encoder|decoder)/(?:layer_(\d+)/)?(.+)/(\w+)")


class _Variable(NamedTuple):
    type: str
    shape: tuple[int, ...]
    offset: int


def is_whisper(config: Json) -> bool:
    """Its config.json names no architecture, and only Whisper's has this key."""
    return "suppress_ids_begin" in config


class ConvertedWhisper:
    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, require_file(folder / WEIGHTS)
        self._variables = _read_index(self._path)
        self._homes: dict[str, tuple[str, int, int]] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.types: dict[str, str] = {}
        for stored, variable in self._variables.items():
            names = _names_of(stored) if variable.shape else []
            for part, name in enumerate(names):
                self._homes[name] = stored, part, len(names)
                self.shapes[name] = variable.shape[0] // len(names), *variable.shape[1:]
                self.types[name] = variable.type

    @property
    def fingerprint(self) -> str:
        return fingerprint_files([self._path])

    @property
    def sizes(self) -> Json:
        """In the words of transformers' config.json."""
        try:
            vocabulary, width = self.shapes["model.decoder.embed_tokens.weight"]
            sizes = {
                "d_model": width,
                "vocab_size": vocabulary,
                "num_mel_bins": self.shapes["model.encoder.conv1.weight"][1],
                "max_target_positions": self.shapes["model.decoder.embed_positions.weight"][0],
            }
            for side in ("encoder", "decoder"):
                layers = re.compile(rf"model\.{side}\..*fc1\.weight")
                sizes[f"{side}_layers"] = sum(map(bool, map(layers.match, self.shapes)))
                sizes[f"{side}_ffn_dim"] = self.shapes[f"model.{side}.layers.0.fc1.weight"][0]
                sizes[f"{side}_attention_heads"] = self._load(f"{side}/num_heads").item()
        except (LookupError, ValueError):
            raise _damaged(self._path) from None
        return sizes

    def holds_floats(self, name: str) -> bool:
        return "F" in self.types[name] or f"{self._homes[name][0]}_scale" in self._variables

    def read(self, name: str) -> NDArray[Any]:
        """Integers come back as the floats that they stand for."""
        stored, part, parts = self._homes[name]
        tensor = self._load(stored)
        if f"{stored}_scale" in self._variables:
            scales = self._load(f"{stored}_scale").astype(np.float32)
            tensor = tensor / scales.reshape(-1, *[1] * (tensor.ndim - 1))
        return np.split(tensor, parts)[part]

    def _load(self, stored: str) -> NDArray[Any]:
        kind, shape, offset = self._variables[stored]
        tensor = np.empty(shape, f"int{kind[1:]}" if kind[0] == "I" else numpy_type(kind))
        read_into(tensor, self._path, offset)
        return tensor


def _names_of(stored: str) -> list[str]:
    if stored == "decoder/projection/weight":  # It is an alias, unless the head is untied.
        return ["proj_out.weight"]
    if not (found := _NAME.fullmatch(stored)) or found[4] not in _KINDS:
        return []
    side, layer, module, kind = found.groups()
    at = f"model.{side}.layers.{layer}" if layer else f"model.{side}"
    return [f"{at}.{part}.{_KINDS[kind]}" for part in _MODULES.get(module, ())]


def _read_index(path: Path) -> dict[str, _Variable]:
    try:
        with path.open("rb") as file:
            if (_number(file, "I"), _text(file), _number(file, "I")) != _HEADER:
                raise UnsupportedModelError(
                    f"{path} is not a Whisper model of CTranslate2 3 or 4. Name the original model."
                )
            variables = {_text(file): _variable(file) for _ in range(_number(file, "I"))}
            _number(file, "I")  # A file that is cut short fails here.
            return variables
    except (struct.error, IndexError, ValueError):
        raise _damaged(path) from None


def _variable(file: IO[bytes]) -> _Variable:
    shape = tuple(_number(file, "I") for _ in range(_number(file, "B")))
    kind, size = _TYPES[_number(file, "B")], _number(file, "I")
    if 8 * size != math.prod(shape) * int(kind.lstrip("BFI")):
        raise ValueError("the size does not fit the shape")
    return _Variable(kind, shape, file.seek(size, 1) - size)


def _number(file: IO[bytes], code: str) -> int:
    return int(struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0])


def _text(file: IO[bytes]) -> str:
    return file.read(_number(file, "H"))[:-1].decode(errors="replace")


def _damaged(path: Path) -> ModelError:
    return ModelError(f"{path} is damaged or cut short. Download it again.")
