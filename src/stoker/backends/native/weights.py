"""A model's tensors as the kernels want them: padded, fused and packed.

A norm `x` becomes `x.gains`. A projection `x` becomes `x.panels` and `x.scales`, with

    x.bias        if it has one
    x.factors     if its outputs were multiplied by those
    x.layout      if it is stored in blocks
    x.smoothing   if its inputs are to be divided by that, and rotated

One that keeps the blocks that it was stored in has `x.starts`, the first output of each part that
has a layout of its own. The part that starts at 64 is then the matrix `x.64`.
"""

import math
from collections.abc import Sequence

import numpy as np

from stoker.backends.native.arrays import Floats, pad
from stoker.backends.native.float_weights import FloatMatrix
from stoker.backends.native.ggml_blocks import BLOCK_TYPES
from stoker.backends.native.gguf_weights import block_matrices, quantised_file
from stoker.backends.native.int4 import role_of
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.ops import ALIGNMENT
from stoker.backends.native.projections import Projection
from stoker.backends.native.smoothing import column_sizes, output_sizes, relative
from stoker.backends.weight_cache import NamedTensors
from stoker.core.models import LoadOptions
from stoker.models.layers import Architecture
from stoker.models.tensors import DecoderTensors


class Converter:
    """What each kind of layer converts its weights with."""

    def __init__(
        self,
        model: Architecture,
        source: DecoderTensors,
        options: LoadOptions,
        runner: KernelRunner,
    ) -> None:
        self.model = model
        self.source = source
        self.precision = options.precision
        self._runner = runner
        self._is_quantised = quantised_file(source) is not None
        self.report_progress = options.report_progress
        self._done, self._total = 0, source.parameters
        # The typical squares of the residual stream's channels, whose outliers the MLPs write.
        self._residual = np.full(model.width, 1e-20, np.float32)

    @property
    def kind(self) -> str | None:
        """What names the result in the cache, or None if it is not worth keeping."""
        if self._is_quantised:
            return "blocks-full" if self.precision == "full" else "blocks"
        return {"int8": "native", "int4": "int4", "full": None}[self.precision]

    def smooths(self, projection: Projection) -> bool:
        """Whether it has a use for the typical sizes of its inputs."""
        return self.precision != "full" and not self._keeps_blocks(projection)

    def matrix(
        self,
        projection: Projection,
        input_sizes: Floats | None = None,
        *,
        output_factors: Floats | None = None,
        input_factors: Sequence[Floats] | None = None,
    ) -> NamedTensors:
        """`output_factors` are padded. `input_factors` are for each module, if it `smooths`."""
        name, source = projection.name, self.source
        if self._keeps_blocks(projection):
            yield from block_matrices(source, projection, output_factors)
        else:
            precision = "full" if projection.exact else self.precision
            floats = FloatMatrix(source, projection, precision, role_of(name, self.model))
            yield from floats.convert(self._runner, input_sizes, output_factors, input_factors)
        if output_factors is not None:
            yield f"{name}.factors", output_factors
        if biases := self.biases(projection):
            bias = np.concatenate([projection.pad_outputs(each) for each in biases])
            bias *= 1 if output_factors is None else output_factors
            # With room for the padding of its last part, wherever that starts.
            yield f"{name}.bias", np.pad(bias, (0, ALIGNMENT))
        self._done += sum(math.prod(source.shapes[f"{at}.weight"]) for at in projection.modules)
        self.report_progress(min(self._done / self._total, 0.99))

    def biases(self, projection: Projection) -> list[Floats]:
        """Those of its modules, with zeros for any that has none. Empty if none has one."""
        shapes, modules = self.source.shapes, projection.modules
        if not any(f"{module}.bias" in shapes for module in modules):
            return []
        return [self.bias(module) for module in modules]

    def bias(self, module: str) -> Floats:
        if f"{module}.bias" not in self.source.shapes:
            return np.zeros(self.source.shapes[f"{module}.weight"][0], np.float32)
        return self.source.read(f"{module}.bias").astype(np.float32)

    def floats(self, module: str) -> Floats:
        return self.source.read(f"{module}.weight").astype(np.float32)

    def gains(self, norm: str) -> Floats:
        return self.floats(norm) + np.float32(self.model.norm_offset)

    def norm(self, name: str) -> tuple[str, Floats]:
        return f"{name}.gains", pad(self.gains(name))

    def normed_sizes(self, norm: str) -> Floats:
        """The typical sizes of the residual stream's channels, once through this norm."""
        sizes: Floats = np.abs(self.gains(norm)) * np.sqrt(self._residual)
        return sizes

    def output_sizes(self, module: str, input_sizes: Floats) -> Floats:
        return output_sizes(self.source.read(f"{module}.weight"), input_sizes)

    def column_sizes(self, module: str) -> Floats:
        return column_sizes(self.source.read(f"{module}.weight"))

    def note_branch(self, sizes: Floats, norm: str | None) -> None:
        """Outputs of these typical sizes are added to the residual stream, after any norm."""
        self._residual += np.square(relative(sizes) * self.gains(norm) if norm else sizes)

    def _keeps_blocks(self, projection: Projection) -> bool:
        """A checkpoint of floats may have its experts in MXFP4."""
        if projection.exact or self._is_quantised:
            return not projection.exact
        kinds = {self.source.types[f"{module}.weight"] for module in projection.modules}
        return self.precision != "full" and kinds <= BLOCK_TYPES.keys()
