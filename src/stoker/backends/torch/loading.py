"""From a folder to a running back end, which uses the model in the fastest way that is right."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from stoker.backends.sequential.assembly import assemble
from stoker.backends.sequential.probe import Probe
from stoker.backends.sequential.runner import ModelRunner, Step, recomputing, token_by_token
from stoker.backends.sizing import size_cache
from stoker.backends.torch.caches import AttentionSplicer
from stoker.backends.torch.checkpoint import TransformersCheckpoint
from stoker.backends.torch.module import Module
from stoker.core.backend import Backend
from stoker.core.errors import ModelError
from stoker.core.models import LoadOptions

log = logging.getLogger(__name__)

_UNLIMITED_MODEL_CONTEXT = 8192
"""The default for a model with no limit on positions, such as Mamba."""
_LIBRARY_BYTES = 300 * 2**20
_FLOAT32_SHARE = 0.8
_WORKING_BYTES = 2**30
"""Float32 weights may take that share of the memory beyond this. The rest is for state."""
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.1}


def load_transformers(folder: Path, options: LoadOptions) -> Backend:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(options.threads)
    device = _device(options.device or "cpu")
    options = replace(options, memory=_usable_memory(device, options.memory))
    checkpoint = TransformersCheckpoint(folder, trusted=options.trust_model_code)
    parameters = checkpoint.count_parameters()
    dtype = _dtype(checkpoint.config, parameters, device, options)
    context = _context(checkpoint.config) or options.context or _UNLIMITED_MODEL_CONTEXT
    weight_bytes = parameters * dtype.itemsize + _LIBRARY_BYTES
    # Refuses weights that cannot fit, before any is read.
    size_cache(options, model_context=context, weight_bytes=weight_bytes, token_bytes=0)
    _mention_unused(options, dtype)
    module = Module(checkpoint.load(dtype, device))
    plain = recomputing(module.read)
    probe = Probe(plain.step, _TOLERANCES[dtype])
    cached = _cached_runner(module, probe)
    identity = torch.__version__, transformers.__version__, checkpoint.fingerprint, dtype, device
    return assemble(
        cached or plain,
        probe,
        options,
        model_context=context,
        weight_bytes=weight_bytes,
        identity=identity if cached else None,
    )


def _cached_runner(module: Module, probe: Probe) -> ModelRunner | None:
    if not probe.keeps_state(module.step):
        log.warning(
            "This model has no cache that gives right answers, so it reads the whole sequence "
            "again for each token. That is slow."
        )
        return None
    chunked = _chunked_step(module, probe)
    step, splicer = chunked or token_by_token(module.step), AttentionSplicer()
    return ModelRunner(
        step,
        module.batch_step if probe.batches(step, module.batch_step) else None,
        splicer if probe.splices(step, splicer) else None,
        takes_chunks=chunked is not None,
    )


def _chunked_step(module: Module, probe: Probe) -> Step | None:
    for step in (module.step, module.scanning_step):
        if probe.takes_chunks(step) and module.reads_recurrent_state(step):
            return step
    log.warning(
        "This model is wrong when given several tokens on top of its cache, so it is given one at "
        "a time. That makes prompts slow."
    )
    return None


def _device(name: str) -> torch.device:
    """`gpu` means whichever kind there is, so that one --device serves every back end."""
    accelerator = torch.accelerator.current_accelerator() or "cuda"
    try:
        device = torch.device(accelerator if name.lower() == "gpu" else name.lower())
        torch.ones(1, device=device).item()
    except Exception as error:  # Its type depends on the device and on the build.
        reason = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise ModelError(
            f"PyTorch cannot use the device {name!r}: {reason}. Choose another --device, such as "
            "cpu, or install a build of PyTorch for this one."
        ) from None
    return device


def _usable_memory(device: torch.device, budget: int) -> int:
    return min(budget, torch.cuda.mem_get_info(device)[0]) if device.type == "cuda" else budget


def _dtype(config: Any, parameters: int, device: torch.device, options: LoadOptions) -> torch.dtype:
    """Most processors are slow at 16 bits, so there those are only for weights that need it."""
    stored = _stored_dtype(config)
    if options.precision == "full" or stored is None or stored not in _TOLERANCES:
        return torch.float32
    available = options.memory - _WORKING_BYTES - (options.kv_cache_bytes or 0)
    fits = parameters * 4 <= _FLOAT32_SHARE * available
    return torch.float32 if device.type == "cpu" and fits else stored


def _stored_dtype(config: Any) -> torch.dtype | None:
    """A multimodal config may name it only for its text part, and a quantised one not at all."""
    quantised = torch.bfloat16 if getattr(config, "quantization_config", None) else None
    return config.dtype or config.get_text_config(decoder=True).dtype or quantised


def _context(config: Any) -> int | None:
    text = config.get_text_config(decoder=True)
    rotary = getattr(text, "rope_parameters", None) or {}
    if rotary.get("rope_type") == "longrope":
        # Past this, transformers changes every position's angles, which spoils what is cached.
        return int(rotary["original_max_position_embeddings"])
    limit = getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None)
    return limit if isinstance(limit, int) and limit > 0 else None


def _mention_unused(options: LoadOptions, dtype: torch.dtype) -> None:
    if options.mlock:
        log.warning("mlock has no effect on the PyTorch back end.")
    if options.precision == "int8":
        name = str(dtype).removeprefix("torch.")
        log.info("It runs in %s, since the PyTorch back end has no int8.", name)
