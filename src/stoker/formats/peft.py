"""A LoRA adapter as PEFT saves it. Its tensors tell which modules it changes."""

# ruff: noqa: RUF012  (Pydantic copies mutable defaults.)

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, TypeVar

import numpy as np
from pydantic import AfterValidator, ConfigDict, PositiveInt

from stoker.core.errors import ModelError
from stoker.formats.checkpoint import Safetensors
from stoker.formats.documents import JsonDocument, Name
from stoker.formats.files import require_file
from stoker.formats.lora import Factors, Lora, Update, sizes_of, unsupported

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
SAVE_AGAIN = "Load the adapter with PEFT, whose save_pretrained() writes safetensors."

_FACTOR = re.compile(r"(.+)\.lora_(?:([AB])\.weight|embedding_([AB]))")
_FROZEN = re.compile(r"((?:.+\.)?(?:embed_tokens|lm_head))\.base_layer\.weight")
"""PEFT saves a copy of an embedding or a head that it adapts."""
_NO_BEARING = frozenset(
    {
        *("auto_mapping", "peft_version", "inference_mode", "runtime_config", "megatron_core"),
        *("lora_dropout", "eva_config", "qalora_group_size", "fan_in_fan_out"),
        *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
        *("bias", "modules_to_save", "ensure_weight_tying"),
    }
)
"""They matter only in training, or what they do shows in the tensors."""
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal", "mica", "nora")
"""Other values of `init_lora_weights` change the base's own weights."""

_Value = TypeVar("_Value")


def _compiles(pattern: str) -> str:
    try:
        re.compile(rf"(.*\.)?({pattern})")
    except re.error:
        raise ValueError("should be a module's name or a regular expression") from None
    return pattern


_Pattern = Annotated[str, AfterValidator(_compiles)]


class AdapterConfig(JsonDocument):
    model_config = ConfigDict(extra="allow")

    peft_type: Name = "LORA"
    task_type: Name = "CAUSAL_LM"
    base_model_name_or_path: Name = ""
    revision: Name = ""
    r: PositiveInt = 8
    lora_alpha: float = 8
    use_rslora: bool = False
    rank_pattern: dict[_Pattern, PositiveInt] = {}
    alpha_pattern: dict[_Pattern, float] = {}
    init_lora_weights: bool | Name = True

    @property
    def base(self) -> str | None:
        name = self.base_model_name_or_path
        return f"{name}@{self.revision}" if name and self.revision else name or None

    def rank(self, module: str) -> int:
        return _by_pattern(self.rank_pattern, module, self.r)

    def scale(self, module: str) -> float:
        alpha, rank = _by_pattern(self.alpha_pattern, module, self.lora_alpha), self.rank(module)
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)

    def unimplemented(self) -> Iterator[str]:
        """A key that is not known may be a new variant of LoRA, so it counts."""
        if self.peft_type != "LORA":
            yield f"peft_type to {self.peft_type}"
        if self.task_type != "CAUSAL_LM":
            yield f"task_type to {self.task_type}"
        if self.init_lora_weights not in _PLAIN_STARTS:
            yield f"init_lora_weights to {self.init_lora_weights}, which changes the base's weights"
        for key, value in (self.model_extra or {}).items():
            if value and key not in _NO_BEARING:
                yield key


def read_config(folder: Path) -> AdapterConfig:
    config = AdapterConfig.read(folder / CONFIG)
    if setting := next(config.unimplemented(), None):
        raise unsupported(f"{folder / CONFIG} sets {setting}.")
    return config


def read_peft(folder: Path) -> Lora:
    config, file = read_config(folder), _weights_file(folder)
    tensors = Safetensors(folder, [file])
    factors: dict[str, dict[str, str]] = {}
    frozen = []
    for name, kind in tensors.types.items():
        if not tensors.holds_floats(name):
            raise unsupported(f"{file} holds {name} as {kind}.")
        if found := _FACTOR.fullmatch(name):
            factors.setdefault(found[1], {})[found[2] or found[3]] = name
        elif found := _FROZEN.fullmatch(name):
            frozen.append(found[1])
        else:
            raise unsupported(
                f"{file} holds {name}, which replaces a weight of the base, as modules_to_save, "
                "bias or a resized vocabulary make PEFT do."
            )
    updates = {module: _update(tensors, config, module, pair) for module, pair in factors.items()}
    return Lora(file, config.base, updates, frozen=frozen)


def _weights_file(folder: Path) -> Path:
    if (pickled := folder / "adapter_model.bin").exists() and not (folder / WEIGHTS).exists():
        raise ModelError(f"{pickled} is a pickle, which Stoker does not read. {SAVE_AGAIN}")
    return require_file(folder / WEIGHTS)


def _update(
    tensors: Safetensors, config: AdapterConfig, module: str, pair: dict[str, str]
) -> Update:
    [file], (a, b) = tensors.files, (pair.get(factor, "") for factor in "AB")
    outputs, inputs, rank = sizes_of(file, module, tensors.shapes.get(a), tensors.shapes.get(b))
    if rank != config.rank(module):
        raise ModelError(
            f"In {file}, {module} has the rank {rank}, but {CONFIG} implies {config.rank(module)}. "
            "Use the config that belongs to these weights."
        )

    def read() -> Factors:
        return tensors.read(a).astype(np.float32), tensors.read(b).astype(np.float32)

    return Update(outputs, inputs, rank, config.scale(module), a.endswith("embedding_A"), read)


def _by_pattern(values: Mapping[str, _Value], module: str, default: _Value) -> _Value:
    """As in PEFT, the first pattern that matches the last parts of the name."""
    matching = (each for each in values if re.fullmatch(rf"(.*\.)?({each})", module))
    return next((values[each] for each in matching), default)
