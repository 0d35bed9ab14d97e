"""Which back end runs a language model."""

import importlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from stoker.backends.estimates import fit_file, fit_native, fit_openvino, fit_transformers
from stoker.backends.llamacpp_gpu import llama_cpp_has_gpu
from stoker.backends.sizing import room_for_weights
from stoker.backends.transformers_reach import check_transformers
from stoker.core.backend import Backend
from stoker.core.errors import BackendUnavailableError, ModelError, UnsupportedModelError
from stoker.core.extras import has_module, install_command, require_llama_cpp
from stoker.core.models import BackendName, Format, LoadOptions, ModelSource
from stoker.formats.files import read_json
from stoker.formats.gguf import Gguf, read_gguf
from stoker.formats.ollama_gguf import has_ollamas_layout, refuse_ollamas_layout

if TYPE_CHECKING:
    from stoker.models.vision.tensors import StoredVision

log = logging.getLogger(__name__)

_Check: TypeAlias = Callable[[ModelSource, LoadOptions], None]


@dataclass(frozen=True, slots=True)
class Candidate:
    name: BackendName
    title: str
    loaders: dict[Format, str]
    """For each format that it reads, a function of its package, which is imported late."""
    check: _Check
    """Raises if it cannot take the model. It needs no weights, and imports no heavy library."""
    fit: _Check
    """Raises if the model is sure not to fit in memory. It needs no weights either."""
    check_tensors: _Check | None = None
    """What is left to check once the weights are on disk. It reads only their headers."""
    extra: str | None = None
    """What to suggest installing, for a model that the back ends before it refuse."""
    reads_images: bool = False
    """Its loaders take a model's vision too."""

    def load(self, source: ModelSource, options: LoadOptions) -> Backend:
        package = importlib.import_module(f"stoker.backends.{self.name}")
        load: Callable[..., Backend] = getattr(package, self.loaders[source.format])
        if vision := _usable_vision(source) if options.reads_images else None:
            if self.reads_images:
                return load(source.path, options, vision)
            log.warning("On %s it reads only text. Images need Stoker's kernels.", self.title)
        return load(source.path, options)


def _usable_vision(source: ModelSource) -> "StoredVision | None":
    from stoker.models.vision.opening import open_vision

    try:
        return open_vision(source)
    except ModelError as error:
        log.warning("It reads only text, as its vision tower cannot be used. %s", error)
        return None


def require_openvino() -> None:
    if not has_module("openvino"):
        raise BackendUnavailableError(
            "It needs OpenVINO, which is not installed. Try `pip install openvino~=2026.4.0`. "
            "Where there is none, as for Intel Macs and Windows on Arm, use a GGUF of the model."
        )


def _check_decoder(source: ModelSource, options: LoadOptions) -> None:
    from stoker.models.architectures import describe

    if source.format == "safetensors":
        describe(read_json(source.path / "config.json"), options.context)


def _check_decoder_tensors(source: ModelSource, options: LoadOptions) -> None:
    from stoker.models.tensors import open_decoder

    if source.format == "safetensors":
        open_decoder(source.path, options.context)
    elif source.format == "gguf":
        _check_gguf(read_gguf(source.path), options)


def _check_gguf(file: Gguf, options: LoadOptions) -> None:
    """Raises also if the kernels could run it, but llama.cpp would serve it better."""
    from stoker.backends.native.footprint import fits, is_widened
    from stoker.models.gguf_tensors import decoder_in

    model, tensors = decoder_in(file, options.context)
    if has_ollamas_layout(file):
        return
    if (
        file.size <= room_for_weights(options)
        and is_widened(model, tensors, options.precision)
        and not fits(model, tensors, options)
    ):
        raise UnsupportedModelError(
            "Stoker's kernels would widen its weights, and they would not fit in --memory."
        )
    if not options.device and llama_cpp_has_gpu():
        raise UnsupportedModelError("Stoker's kernels would leave the GPU idle.")


def _check_native(source: ModelSource, options: LoadOptions) -> None:
    from stoker.backends.native.library import supported_instruction_sets

    _check_decoder(source, options)
    if not options.on_cpu:
        raise UnsupportedModelError(f"The native back end has no device {options.device!r}.")
    supported_instruction_sets()


def _check_openvino(source: ModelSource, options: LoadOptions) -> None:
    from stoker.backends.openvino_reach import require_graph
    from stoker.models.architectures import describe

    if source.format == "safetensors":
        require_graph(describe(read_json(source.path / "config.json"), options.context))
    require_openvino()


def _check_llamacpp(source: ModelSource, options: LoadOptions) -> None:
    require_llama_cpp()


CANDIDATES = (
    Candidate(
        "native",
        "Stoker's kernels",
        {"safetensors": "load_safetensors", "gguf": "load_gguf"},
        _check_native,
        fit_native,
        _check_decoder_tensors,
        reads_images=True,
    ),
    Candidate(
        "openvino",
        "OpenVINO",
        {"safetensors": "load_safetensors", "openvino": "load_exported"},
        _check_openvino,
        fit_openvino,
        _check_decoder_tensors,
    ),
    Candidate(
        "llamacpp", "llama.cpp", {"gguf": "load_gguf"}, _check_llamacpp, fit_file, extra="gguf"
    ),
    Candidate(
        "torch",
        "PyTorch",
        {"safetensors": "load_transformers", "pickle": "load_transformers"},
        check_transformers,
        fit_transformers,
        extra="torch",
    ),
)
"""In order of preference."""


def choose_backend(source: ModelSource, options: LoadOptions) -> Candidate:
    """The one asked for, or else the first that can take the model. It says why it passed any."""
    candidate, obstacle = first_willing(source, options)
    if candidate.name == "llamacpp":
        refuse_ollamas_layout(read_gguf(source.path))
    _require(candidate, obstacle, source, options)
    if obstacle:
        level = logging.INFO if isinstance(obstacle, UnsupportedModelError) else logging.WARNING
        log.log(level, "%s It runs on %s instead.", obstacle, candidate.title)
    return candidate


def foresee_backend(source: ModelSource, options: LoadOptions) -> None:
    """Raises if none could run the model, or hold it, once its weights were here."""
    candidate, obstacle = first_willing(source, options, tensors=False)
    _require(candidate, obstacle, source, options)
    candidate.fit(source, options)


def _require(
    candidate: Candidate, obstacle: ModelError | None, source: ModelSource, options: LoadOptions
) -> None:
    try:
        candidate.check(source, options)
    except BackendUnavailableError:
        candidate.fit(source, options)  # Or else installing it would be in vain.
        if not (obstacle and candidate.extra):
            raise
        cure = f"{candidate.title} may run it: {install_command(candidate.extra)}"
        raise ModelError(f"{obstacle} {cure}") from None


def first_willing(
    source: ModelSource, options: LoadOptions, *, tensors: bool = True
) -> tuple[Candidate, ModelError | None]:
    """That candidate or else the last, and what stood in the way of the preferred one."""
    if source.adapter:
        raise ModelError(f"{source.id} is an adapter, which runs only over its base.")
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
            if tensors and candidate.check_tensors:
                candidate.check_tensors(source, options)
        except (UnsupportedModelError, BackendUnavailableError) as error:
            obstacle = obstacle or error
        else:
            return candidate, obstacle
    return candidates[-1], obstacle
