"""Which GPUs take how many of a model's layers."""

import ctypes
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

import llama_cpp

from stoker.backends.llamacpp.native import Gpu, list_gpus
from stoker.core.errors import ModelError
from stoker.core.memory import release_mapped_files
from stoker.core.models import LoadOptions
from stoker.formats.gguf import Gguf
from stoker.formats.llamacpp import LlamaModel

log = logging.getLogger(__name__)

_DEVICE = re.compile(r"(.+?)(?:@(\d{1,6}))?", re.DOTALL)
_FAMILY_NAMES = {"metal": "mtl", "mps": "mtl"}
_SCRATCH_BYTES = 768 * 2**20
"""Left on each GPU for the kernels' buffers."""
_WEIGHTS_SHARE = 0.85
"""Of the rest. The KV cache needs some."""


@dataclass(frozen=True, slots=True)
class Placement:
    gpus: tuple[Gpu, ...] = ()
    layers: int = 0
    """How many are on the GPUs. The output counts as one."""
    share: float = 0
    """The part of all layers that those are."""

    def cache_bytes(self) -> int:
        """The size of a cache whose part on the GPUs fits there now."""
        return int(_usable_bytes(self.gpus) / self.share)


def place(file: Gguf, wanted: str | None) -> Placement:
    """`wanted` is cpu, or GPUs by name or family, and after an @ how many layers they take."""
    present = list_gpus()
    request = _DEVICE.fullmatch(wanted or ("gpu" if present else "cpu"))
    assert request is not None
    if request[0].lower() == "cpu":
        return Placement()
    named = (gpu for name in request[1].split(",") for gpu in _find(name.strip(), present))
    gpus = tuple(dict.fromkeys(named))
    every = int(file.setting("block_count") or 0) + 1
    fitting = int(every * _WEIGHTS_SHARE * _usable_bytes(gpus) / file.size)
    layers = min(int(request[2] or fitting), every)
    names = ", ".join(gpu.name for gpu in gpus)
    if wanted and not (layers or request[2]):
        raise ModelError(f"No layer fits the memory that is free on {names}. Use --device cpu.")
    log.info("%d of %d layers of %s run on %s.", layers, every, file.parts[0].name, names)
    return Placement(gpus, layers, layers / every) if layers else Placement()


def load_weights(file: Gguf, placement: Placement, options: LoadOptions) -> LlamaModel:
    # Given no list, llama.cpp would run prompts on a GPU even where that holds no layers.
    devices = (ctypes.c_void_p * (len(placement.gpus) + 1))(*(g.pointer for g in placement.gpus))
    # llama.cpp repacks most four-bit weights, and leaves their originals mapped. Locked, those
    # could not be released, so then nothing is mapped.
    locked = llama_cpp.LLAMA_LOAD_MODE_MLOCK
    model = LlamaModel(
        file,
        devices=ctypes.addressof(devices),
        n_gpu_layers=placement.layers,
        load_mode=locked if options.mlock else llama_cpp.LLAMA_LOAD_MODE_AUTO,
    )
    release_mapped_files(file.parts)
    return model


def _find(name: str, present: Sequence[Gpu]) -> list[Gpu]:
    key = _FAMILY_NAMES.get(name.lower(), name.lower().replace(":", ""))
    if key == "gpu" and present:
        # A card can be listed by two families, and an integrated GPU would only hold one back.
        best = min(present, key=lambda gpu: gpu.integrated)
        return [g for g in present if (g.family, g.integrated) == (best.family, best.integrated)]
    if found := [gpu for gpu in present if key in (gpu.name.lower(), gpu.family.lower())]:
        return found
    raise ModelError(
        f"llama.cpp finds no GPU {name!r} on this machine. Its devices are: "
        f"{', '.join(['cpu', *(gpu.name for gpu in present)])}. Choose one with --device, or "
        "install a build of llama-cpp-python for your GPU."
    )


def _usable_bytes(gpus: Sequence[Gpu]) -> int:
    return sum(max(gpu.free_bytes() - _SCRATCH_BYTES, 0) for gpu in gpus)
