"""What a sequence's state takes. Architectures differ too much to work it out, so it is tried."""

from dataclasses import dataclass

import llama_cpp

from stoker.backends.llamacpp.context import Context, Kernels, Run


@dataclass(frozen=True, slots=True)
class Footprint:
    rewinds: bool
    token_bytes: int
    recurrent_bytes: int = 0
    window: int = 0
    window_token_bytes: int = 0
    """On top of `token_bytes`, for each token that is still in the window."""

    @property
    def sequence_bytes(self) -> int:
        """The most that a sequence takes beyond `token_bytes` for each token."""
        return self.recurrent_bytes + self.window * self.window_token_bytes

    def as_if_unforgetting(self) -> "Footprint":
        """Another bound, and a closer one where sequences are short."""
        token_bytes = self.token_bytes + self.window_token_bytes
        return Footprint(self.rewinds, token_bytes, self.recurrent_bytes)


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
        return Footprint(rewinds=False, token_bytes=0, recurrent_bytes=whole)
    if forgetful == whole:  # A cache with no such layers takes no notice of the flag.
        return Footprint(rewinds=not llama_cpp.llama_model_is_hybrid(model), token_bytes=growth)
    window_growth = forgetful_after - forgetful
    return Footprint(
        rewinds=False,
        token_bytes=growth - window_growth,
        recurrent_bytes=forgetful - window_growth,
        window=llama_cpp.llama_model_n_swa(model),
        window_token_bytes=window_growth,
    )
