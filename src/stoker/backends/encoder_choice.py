"""Which back end runs an embedding or reranking model."""

import logging

from stoker.backends.choice import require_openvino
from stoker.backends.llamacpp_gpu import llama_cpp_has_gpu
from stoker.core.errors import BackendUnavailableError, ModelError, UnsupportedModelError
from stoker.core.extras import require_llama_cpp
from stoker.core.models import BackendName, LoadOptions, ModelSource, Task
from stoker.formats.encoder_card import BERT_TYPES, GGUF_BERTS, GGUF_DECODERS
from stoker.formats.files import read_json
from stoker.formats.gguf import Gguf, read_gguf
from stoker.formats.ollama_gguf import is_ollamas_embeddinggemma, refuse_ollamas_layout
from stoker.formats.sentence_transformers import read_encoder_card

log = logging.getLogger(__name__)


def encoder_backends(source: ModelSource) -> tuple[BackendName, ...]:
    """Those that have its format and its architecture, in order of preference."""
    if source.format == "gguf":
        return _gguf_backends(read_gguf(source.path), source.task)
    if source.format != "safetensors":
        return ("openvino",)
    kind = read_json(source.path / "config.json").get("model_type")
    if kind not in BERT_TYPES:
        return ("native",)
    # The kernels' 16 bits show in a score's third decimal, and in float32 they are no faster.
    return ("openvino", "native") if source.task == "rerank" else ("native", "openvino")


def _gguf_backends(file: Gguf, task: Task) -> tuple[BackendName, ...]:
    if is_ollamas_embeddinggemma(file):
        return ("native",)
    if file.architecture in GGUF_DECODERS:
        return ("native",) if task == "rerank" else ("native", "llamacpp")
    if file.architecture in GGUF_BERTS and task != "rerank":
        return ("native", "llamacpp")
    return ("llamacpp",)


def first_willing_encoder(
    source: ModelSource, options: LoadOptions
) -> tuple[BackendName, ModelError | None]:
    """That back end or else the last, and what stood in the way of the preferred one."""
    _check_files(source, options)
    able = encoder_backends(source)
    if options.backend and options.backend not in able:
        raise ModelError(
            f"It runs on {' or '.join(able)}, not {options.backend}. Leave `backend` out."
        )
    first, *others = (options.backend,) if options.backend else able
    try:
        if others:
            _require(first, source, options)
        if "llamacpp" in others and not options.device and llama_cpp_has_gpu():
            return "llamacpp", UnsupportedModelError("Stoker's kernels would leave the GPU idle.")
    except (UnsupportedModelError, BackendUnavailableError) as error:
        return others[0], error
    return first, None


def choose_encoder_backend(source: ModelSource, options: LoadOptions) -> BackendName:
    """It needs no weights, and raises if the model is sure not to run."""
    name, obstacle = first_willing_encoder(source, options)
    if name == "llamacpp":
        refuse_ollamas_layout(read_gguf(source.path))
    try:
        _require(name, source, options)
    except BackendUnavailableError as error:
        raise (BackendUnavailableError(f"{obstacle} {error}") if obstacle else error) from None
    if obstacle:
        level = logging.INFO if isinstance(obstacle, UnsupportedModelError) else logging.WARNING
        log.log(level, "%s It runs on %s instead.", obstacle, name)
    return name


def _check_files(source: ModelSource, options: LoadOptions) -> None:
    if source.format == "pickle":
        raise UnsupportedModelError(
            "Embedding and reranking models do not run from the pickle format. Use the model's "
            "safetensors, or an ONNX, OpenVINO or GGUF file of it."
        )
    if source.format == "safetensors":
        from stoker.models.encoders import describe_encoder
        from stoker.models.encoders.head import check_head

        model = describe_encoder(read_json(source.path / "config.json"))
        check_head(model, read_encoder_card(source.path), source.task, options.pooling)


def _require(name: BackendName, source: ModelSource, options: LoadOptions) -> None:
    if name == "llamacpp":
        require_llama_cpp()
    elif name == "openvino":
        require_openvino()
    else:
        from stoker.backends.native.encoder import check_native_encoder

        check_native_encoder(source, options)
