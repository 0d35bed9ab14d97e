"""What a sequence's state takes. Architectures differ too much to work it out, so it is tried."""

from dataclasses import dataclass

import llama_cpp

from stoker.backends.llamacpp.context import Context, Kernels, Run


@dataclass(frozen=True, slots=True)
class Footprint:
    token_bytes: int
    sequence_bytes: int
    """On top of that: recurrent state, and a sliding window when it is full."""
    rewinds: bool


def measure(kernels: Kernels) -> Footprint:
    """Its two passes also bring the weights into memory."""
    context = Context(kernels, cells=2, slots=1)
    sizes = []
    for position in range(2):
        context.run([Run(0, position, [0], rows=1)])
        sizes.append((context.state_bytes(0), context.state_bytes(0, forgetful_only=True)))
    context.close()
    (whole, forgetful), (whole_after, forgetful_after) = sizes
    growth, model = whole_after - whole, kernels.model.pointer
    if llama_cpp.llama_model_is_recurrent(model):
        return Footprint(0, whole, rewinds=False)
    if forgetful == whole:  # A cache with no such layers takes no notice of the flag.
        return Footprint(growth, 0, rewinds=not llama_cpp.llama_model_is_hybrid(model))
    window_growth = forgetful_after - forgetful
    window_bytes = window_growth * llama_cpp.llama_model_n_swa(model)
    return Footprint(growth - window_growth, forgetful + window_bytes, rewinds=False)
