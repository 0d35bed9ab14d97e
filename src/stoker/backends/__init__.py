"""Tokens in, logits out: one package for each back end, imported only when a model needs it."""

import logging
from dataclasses import replace

from stoker.backends.choice import choose_backend, first_willing, foresee_backend
from stoker.backends.encoder_choice import choose_encoder_backend, first_willing_encoder
from stoker.backends.estimates import fit_encoder
from stoker.core.backend import Backend
from stoker.core.encoder import Encoder
from stoker.core.memory import release_free_memory
from stoker.core.models import LoadOptions, ModelSource
from stoker.core.speech import SpeechModel
from stoker.formats.sentence_transformers import read_encoder_card

log = logging.getLogger(__name__)


def backend_for(source: ModelSource, options: LoadOptions) -> str:
    """What a model on disk would run on. Raises if it is sure not to run, or to fit."""
    if source.format == "plugin":
        return "plug-in"
    if source.task == "generation":
        chosen = choose_backend(source, options)
        chosen.fit(source, options)
        return chosen.name
    if source.task == "transcription":
        _check_speech_model(source, options)
        return "native"
    name = choose_encoder_backend(source, options)
    fit_encoder(source, options, name)
    return name


def describe_backend(source: ModelSource, options: LoadOptions) -> str:
    """What a model that loads runs on, for the banner."""
    if (name := _backend_name(source, options)) != "native":
        return name
    from stoker.backends.native.library import supported_instruction_sets

    return f"{name}, {supported_instruction_sets()[0]}"


def check_before_download(source: ModelSource, options: LoadOptions) -> None:
    """Raises if a model that has all its files but the weights is sure not to run, or to fit."""
    if source.format == "gguf":
        # Only the file itself tells a language model from an encoder, which may pass over
        # --backend and run on llama.cpp. So only that choice is sure to hold.
        asked = options.backend if options.backend == "llamacpp" else None
        foresee_backend(source, replace(options, backend=asked))
    elif source.task == "transcription":
        _check_speech_model(source, options)
    elif source.task != "generation":
        read_encoder_card(source.path)
        fit_encoder(source, options, first_willing_encoder(source, options)[0])
        choose_encoder_backend(source, options)
    elif source.format != "plugin":
        foresee_backend(source, options)


def load_backend(source: ModelSource, options: LoadOptions) -> Backend:
    if source.format == "plugin" and not options.backend:
        from stoker.backends.plugin import load_plugin

        backend = load_plugin(source.path, options)
    else:
        chosen = choose_backend(source, options)
        backend = chosen.load(
            source, options if chosen.name == "native" else _without_int4(options)
        )
    release_free_memory()  # What reading the tokenizer and converting the weights left behind.
    return backend


def load_encoder(source: ModelSource, options: LoadOptions) -> Encoder:
    name = choose_encoder_backend(source, options)
    if name == "native":
        from stoker.backends.native.encoder import load_native_encoder

        encoder = load_native_encoder(source, options)
        release_free_memory()
        return encoder
    if name == "llamacpp":
        from stoker.backends.llamacpp.encoder import load_gguf_encoder

        return load_gguf_encoder(source, _without_int4(options))
    from stoker.backends.openvino.encoder import load_openvino_encoder

    return load_openvino_encoder(source, _without_int4(options))


def load_speech_model(source: ModelSource, options: LoadOptions) -> SpeechModel:
    from stoker.backends.native.whisper import load_whisper

    model = load_whisper(source, options)
    release_free_memory()
    return model


def _check_speech_model(source: ModelSource, options: LoadOptions) -> None:
    from stoker.backends.native.whisper import check_whisper

    check_whisper(source, options)


def _without_int4(options: LoadOptions) -> LoadOptions:
    if options.precision != "int4":
        return options
    log.warning("Only the native back end has --precision int4, so this model keeps the default.")
    return replace(options, precision="int8")


def _backend_name(source: ModelSource, options: LoadOptions) -> str:
    if source.format == "plugin":
        return "plug-in"
    if source.task == "transcription":
        return "native"
    if source.task != "generation":
        return first_willing_encoder(source, options)[0]
    return first_willing(source, options)[0].name
