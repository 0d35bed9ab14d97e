"""Which back end runs a language model."""

import importlib
import logging
from collections.abc import Callable
from dataclasses import dataclass

from stoker.core.backend import Backend
from stoker.core.errors import BackendUnavailableError, ModelError, UnsupportedModelError
from stoker.core.extras import has_module, install_command, require_extra
from stoker.core.models import BackendName, Format, LoadOptions, ModelSource

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Candidate:
    name: BackendName
    title: str
    loaders: dict[Format, str]
    """For each format that it reads, a function of its package, which is imported late."""
    check: Callable[[ModelSource, LoadOptions], None]
    """Raises if it cannot take the model. It reads no weights, and imports no heavy library."""
    extra: str | None = None
    """What to suggest installing, for a model that the back ends before it refuse."""

    def load(self, source: ModelSource, options: LoadOptions) -> Backend:
        package = importlib.import_module(f"stoker.backends.{self.name}")
        backend: Backend = getattr(package, self.loaders[source.format])(source.path, options)
        return backend


def require_openvino() -> None:
    if not has_module("openvino"):
        raise BackendUnavailableError(
            "It needs OpenVINO, which is not installed. Try `pip install openvino~=2026.4.0`. "
            "Where there is none, as for Intel Macs and Windows on Arm, use a GGUF of the model."
        )


def _check_decoder(source: ModelSource, options: LoadOptions) -> None:
    from stoker.models.tensors import open_decoder

    open_decoder(source.path, options.context)


def _check_native(source: ModelSource, options: LoadOptions) -> None:
    from stoker.backends.native.library import supported_instruction_sets

    _check_decoder(source, options)
    if (options.device or "cpu").lower() != "cpu":
        raise UnsupportedModelError(f"The native back end has no device {options.device!r}.")
    supported_instruction_sets()


def _check_openvino(source: ModelSource, options: LoadOptions) -> None:
    if source.format == "safetensors":
        _check_decoder(source, options)
    require_openvino()


def _check_llamacpp(source: ModelSource, options: LoadOptions) -> None:
    require_extra("gguf", "llama_cpp")


def _check_torch(source: ModelSource, options: LoadOptions) -> None:
    require_extra("torch", "torch")
    require_extra("torch", "transformers")


CANDIDATES = (
    Candidate("native", "Stoker's kernels", {"safetensors": "load_safetensors"}, _check_native),
    Candidate(
        "openvino",
        "OpenVINO",
        {"safetensors": "load_safetensors", "openvino": "load_exported"},
        _check_openvino,
    ),
    Candidate("llamacpp", "llama.cpp", {"gguf": "load_gguf"}, _check_llamacpp),
    Candidate(
        "torch",
        "PyTorch",
        {"safetensors": "load_transformers", "pickle": "load_transformers"},
        _check_torch,
        extra="torch",
    ),
)
"""In order of preference."""


def choose_backend(source: ModelSource, options: LoadOptions) -> Candidate:
    """The one asked for, or else the first that can take the model. It says why it passed any."""
    candidate, obstacle = first_willing(source, options)
    try:
        candidate.check(source, options)
    except BackendUnavailableError:
        if not (obstacle and candidate.extra):
            raise
        cure = f"{candidate.title} may run it: {install_command(candidate.extra)}"
        raise ModelError(f"{obstacle} {cure}") from None
    if obstacle:
        level = logging.INFO if isinstance(obstacle, UnsupportedModelError) else logging.WARNING
        log.log(level, "%s It runs on %s instead.", obstacle, candidate.title)
    return candidate


def first_willing(source: ModelSource, options: LoadOptions) -> tuple[Candidate, ModelError | None]:
    """That candidate or else the last, and what stood in the way of the preferred one."""
    if source.format == "onnx":
        raise ModelError("ONNX files serve embeddings only. Use the model's safetensors or a GGUF.")
    candidates = [
        each
        for each in CANDIDATES
        if source.format in each.loaders and options.backend in (None, each.name)
    ]
    if not candidates:
        raise ModelError(
            f"{options.backend} cannot read the {source.format} format. Leave --backend out."
        )
    obstacle: ModelError | None = None
    for candidate in candidates[:-1]:
        try:
            candidate.check(source, options)
        except (UnsupportedModelError, BackendUnavailableError) as error:
            obstacle = obstacle or error
        else:
            return candidate, obstacle
    return candidates[-1], obstacle
