"""What OpenVINO's CPU plug-in is told when it compiles a decoder."""

from stoker.core.models import LoadOptions


def arithmetic(options: LoadOptions, *, width: int) -> dict[str, str | int]:
    """The properties that change the numbers, and so belong in a fingerprint."""
    quantised = options.precision == "int8"
    group = 128 if width % 128 == 0 else 64
    return {
        # The default on recent processors, bf16, is slower here and spoils the rotary angles.
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": group if quantised else 0,
        "KV_CACHE_PRECISION": "u8" if quantised else "f32",
    }


def threading(options: LoadOptions) -> dict[str, int | bool]:
    # Pinned threads would put every worker on the same first cores.
    return {"INFERENCE_NUM_THREADS": options.threads, "ENABLE_CPU_PINNING": False}
