"""Matrices from a checkpoint of floats: kept in float32, or smoothed, rotated and quantised."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats, pad
from stoker.backends.native.int4 import layout_for, pack_int4
from stoker.backends.native.layouts import Layout
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.operands import BlockMatrix, Matrix
from stoker.backends.native.packing import pack_bytes, pack_floats
from stoker.backends.native.smoothing import column_sizes, output_sizes, relative, smoothing_factors
from stoker.backends.native.weights import Converter
from stoker.backends.weight_cache import NamedTensors
from stoker.core.models import LoadOptions
from stoker.models.architectures import Architecture
from stoker.models.tensors import EMBEDDING, HEAD, DecoderTensors


class FloatConverter(Converter):
    def __init__(
        self,
        model: Architecture,
        source: DecoderTensors,
        options: LoadOptions,
        runner: KernelRunner,
    ) -> None:
        super().__init__(model, source, options)
        self._runner = runner
        # The typical squares of the residual stream's channels, whose outliers the MLPs write.
        self._residual = np.full(model.width, 1e-20, np.float32)

    @property
    def kind(self) -> str | None:
        return {"int8": "native", "int4": "int4", "full": None}[self._precision]

    def _attention_matrices(self, at: str, gains: Floats, balance: Floats) -> NamedTensors:
        parts = [self._weights(f"{at}.{part}_proj") for part in "qkv"]
        fused = np.concatenate(parts, dtype=np.float32)
        fused *= balance[:, None]
        yield from self._matrix(f"{at}.qkv_proj", self._pad_heads(fused), self._normed(gains))
        output = self._weights(f"{at}.o_proj")
        if self._precision != "int4":
            output = self._pad_heads(output, axis=1)
        yield from self._matrix(f"{at}.o_proj", output)

    def _mlp_matrices(self, at: str, gains: Floats, output_gains: Floats | None) -> NamedTensors:
        fused = np.concatenate([pad(self._weights(f"{at}.{part}_proj")) for part in ("gate", "up")])
        yield from self._matrix(f"{at}.gate_up_proj", fused, self._normed(gains))

        gated = output_sizes(fused, gains).reshape(2, -1).prod(0)[: self._model.mlp_width]
        down = self._weights(f"{at}.down_proj")
        yield from self._matrix(f"{at}.down_proj", down, gated)
        added = output_sizes(down, gated)
        if output_gains is not None:
            added = relative(added) * output_gains
        self._residual += np.square(added)

    def _table(self, name: str, gains: Floats | None) -> NamedTensors:
        sizes = None if gains is None else self._normed(gains)
        return self._matrix(name, self._weights(name), sizes)

    def _normed(self, gains: Floats) -> Floats:
        """The typical sizes of the residual stream's channels, once through a norm."""
        sizes: Floats = np.abs(gains) * np.sqrt(self._residual)
        return sizes

    def _matrix(
        self, name: str, weights: NDArray[Any], input_sizes: Floats | None = None
    ) -> NamedTensors:
        """It is smoothed if the typical sizes of its inputs are given."""
        weights = pad(pad(weights), axis=1)
        matrix: Matrix | BlockMatrix
        if self._precision == "full":
            matrix = pack_floats(weights)
        else:
            factors = np.ones(weights.shape[1], np.float32)
            if input_sizes is not None:
                factors = smoothing_factors(pad(input_sizes), column_sizes(weights))
            yield f"{name}.smoothing", factors
            if self._precision == "int4":
                matrix = pack_int4(weights, factors, self._layout(name, len(factors)), self._runner)
            else:
                matrix = pack_bytes(weights, factors, self._runner)
        yield from matrix.stored_as(name)

    def _layout(self, name: str, inputs: int) -> Layout:
        tied = name == EMBEDDING and self._model.tied_head
        return layout_for(HEAD if tied else name.rpartition(".")[2], inputs)
