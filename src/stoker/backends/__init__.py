"""Tokens in, logits out: one package for each library, imported only when a model needs it."""

import logging

from stoker.core.backend import Backend
from stoker.core.encoder import Encoder
from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.extras import has_module, install_command, require_extra
from stoker.core.files import read_json
from stoker.core.models import BackendName, Format, LoadOptions, ModelSource

log = logging.getLogger(__name__)

BACKENDS: dict[Format, tuple[BackendName, ...]] = {
    "safetensors": ("openvino", "torch"),
    "pickle": ("torch",),
    "gguf": ("llamacpp",),
    "openvino": ("openvino",),
    "onnx": ("openvino",),
    "plugin": (),
}
"""The back ends that read each format, the preferred one first."""


def preferred_backend(source: ModelSource) -> str:
    """What `load_backend` would choose, as far as the config alone tells."""
    if source.format == "safetensors" and source.task == "generation":
        from stoker.backends.openvino.architectures import describe

        try:
            describe(read_json(source.path / "config.json"), None)
        except ModelError:
            return "torch"
    return next(iter(BACKENDS[source.format]), "plug-in")


def load_backend(source: ModelSource, options: LoadOptions) -> Backend:
    able = BACKENDS[source.format]
    if options.backend and options.backend not in able:
        raise ModelError(
            f"{options.backend} cannot read the {source.format} format. Leave --backend out."
        )
    if source.format == "plugin":
        from stoker.backends.plugin import load_plugin

        return load_plugin(source.path, options)
    match options.backend or able[0]:
        case "llamacpp":
            require_extra("gguf", "llama_cpp")
            from stoker.backends.llamacpp import load_gguf

            return load_gguf(source.path, options)
        case "torch":
            return _on_torch(source, options)
        case "openvino":
            return _on_openvino(source, options)


def load_encoder(source: ModelSource, options: LoadOptions) -> Encoder:
    """Each format of an embedding or reranking model has one back end, so there is no choice."""
    only = "llamacpp" if source.format == "gguf" else "openvino"
    if options.backend not in (None, only):
        raise ModelError(f"It runs on {only}, not {options.backend}. Leave `backend` out.")
    if source.format == "gguf":
        require_extra("gguf", "llama_cpp")
        from stoker.backends.llamacpp.encoder import load_gguf_encoder

        return load_gguf_encoder(source, options)
    from stoker.backends.openvino.encoder import load_openvino_encoder

    return load_openvino_encoder(source, options)


def _on_openvino(source: ModelSource, options: LoadOptions) -> Backend:
    from stoker.backends import openvino

    if source.format == "openvino":
        return openvino.load_exported(source.path, options)
    if source.format == "onnx":
        raise ModelError("ONNX files serve embeddings only. Use the model's safetensors or a GGUF.")
    try:
        return openvino.load_safetensors(source.path, options)
    except UnsupportedModelError as error:
        if options.backend:
            raise
        if not (has_module("torch") and has_module("transformers")):
            raise ModelError(f"{error} PyTorch may run it: {install_command('torch')}") from None
        log.info("%s It runs on PyTorch instead.", error)
    return _on_torch(source, options)


def _on_torch(source: ModelSource, options: LoadOptions) -> Backend:
    require_extra("torch", "torch")
    require_extra("torch", "transformers")
    from stoker.backends.torch import load_transformers

    return load_transformers(source.path, options)
