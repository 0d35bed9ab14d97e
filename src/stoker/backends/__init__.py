"""Tokens in, logits out: one package for each back end, imported only when a model needs it."""

from pathlib import Path

from stoker.backends.choice import choose_backend, first_willing, require_openvino
from stoker.core.backend import Backend
from stoker.core.encoder import Encoder
from stoker.core.errors import ModelError
from stoker.core.extras import require_extra
from stoker.core.models import BackendName, LoadOptions, ModelSource


def preferred_backend(source: ModelSource) -> str:
    """What a model would run on with no settings, or "none" if its files are at fault."""
    if source.format == "plugin":
        return "plug-in"
    if source.task != "generation":
        return _encoder_backend(source)
    try:
        return first_willing(source, LoadOptions(Path(), threads=1, memory=0))[0].name
    except ModelError:
        return "none"


def load_backend(source: ModelSource, options: LoadOptions) -> Backend:
    if source.format == "plugin" and not options.backend:
        from stoker.backends.plugin import load_plugin

        return load_plugin(source.path, options)
    return choose_backend(source, options).load(source, options)


def load_encoder(source: ModelSource, options: LoadOptions) -> Encoder:
    only = _encoder_backend(source)
    if options.backend not in (None, only):
        raise ModelError(f"It runs on {only}, not {options.backend}. Leave `backend` out.")
    if only == "llamacpp":
        require_extra("gguf", "llama_cpp")
        from stoker.backends.llamacpp.encoder import load_gguf_encoder

        return load_gguf_encoder(source, options)
    require_openvino()
    from stoker.backends.openvino.encoder import load_openvino_encoder

    return load_openvino_encoder(source, options)


def _encoder_backend(source: ModelSource) -> BackendName:
    """Each format of an embedding or reranking model has one back end, so there is no choice."""
    return "llamacpp" if source.format == "gguf" else "openvino"
