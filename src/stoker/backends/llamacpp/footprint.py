"""What a sequence's state takes. Architectures differ too much to work it out, so it is tried."""

from dataclasses import dataclass

import llama_cpp

from stoker.backends.llamacpp.context import Context, Kernels, Run


@dataclass(frozen=True, slots=True)
class Footprint:
    paged: bool
    """Whether every layer keeps every token."""
    token_bytes: int
    recurrent_bytes: int = 0
    window: int = 0
    window_token_bytes: int = 0
    """On top of `token_bytes`, for each token that is still in the window."""

    @property
    def sequence_bytes(self) -> int:
        """The most that a sequence takes beyond `token_bytes` for each token."""
        return self.recurrent_bytes + self.window * self.window_token_bytes

    def without_window(self) -> "Footprint":
        """As if the window held every token, which is a closer bound for short sequences."""
        token_bytes = self.token_bytes + self.window_token_bytes
        return Footprint(self.paged, token_bytes, self.recurrent_bytes)


def measure(kernels: Kernels) -> Footprint:
    """Its two passes also bring the weights into memory."""
    context = Context(kernels, cells=2, slots=1)
    sizes = []
    for position in range(2):
        context.run([Run(0, position, [0], rows=1)])
        sizes.append((context.state_bytes(0), context.state_bytes(0, partial=True)))
    context.close()
    (whole, partial), (whole_after, partial_after) = sizes
    growth, model = whole_after - whole, kernels.model.pointer
    if llama_cpp.llama_model_is_recurrent(model):
        return Footprint(paged=False, token_bytes=0, recurrent_bytes=whole)
    if partial == whole:  # A cache with no such layers takes no notice of the flag.
        return Footprint(paged=not llama_cpp.llama_model_is_hybrid(model), token_bytes=growth)
    window_growth = partial_after - partial
    return Footprint(
        paged=False,
        token_bytes=growth - window_growth,
        recurrent_bytes=partial - window_growth,
        window=llama_cpp.llama_model_n_swa(model),
        window_token_bytes=window_growth,
    )
