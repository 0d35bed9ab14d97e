"""The decoder's forward pass, as a program. Tokens of all sequences lie along one axis."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native import ops
from stoker.backends.native.arrays import Floats, activations, padded, times, zeros
from stoker.backends.native.batch import Batch
from stoker.backends.native.kv_cache import KvCache
from stoker.backends.native.operands import BlockMatrix, BlockRows, Matrix, stored_matrix
from stoker.backends.native.positions import Angles, key_centres
from stoker.backends.native.program import KvLayer, Program
from stoker.backends.native.rotation import head_block, rotate, unrotate
from stoker.models.architectures import Architecture
from stoker.models.tensors import EMBEDDING, FINAL_NORM, HEAD


class Decoder:
    """Fill `tokens` with a step's tokens, and `wanted` with those of its rows that need logits."""

    def __init__(
        self,
        model: Architecture,
        tensors: Mapping[str, NDArray[Any]],
        cache: KvCache,
        batch_tokens: int,
        threads: int,
    ) -> None:
        self._model = model
        self._tensors = tensors
        self._cache = cache
        self._buffers: dict[tuple[str, int], NDArray[Any]] = {}
        self._block_rows = functools.cache(lambda width: BlockRows(batch_tokens, width))
        rotaries = {layer.rotary for layer in model.layers if layer.rotary}
        self.angles = {rotary: Angles(rotary, cache.context) for rotary in rotaries}
        self.tokens = Batch(batch_tokens, model.vocabulary, cache, threads)
        self.wanted = Batch(batch_tokens, batch_tokens, cache, threads)
        self.program = Program(self.tokens)
        self.logits = self._forward()

    def _forward(self) -> Floats:
        model = self._model
        x = self._embed()
        for index in range(len(model.layers)):
            x = self._layer(x, index)
        head = EMBEDDING if model.tied_head else HEAD
        logits = self._linear(self._norm(x, FINAL_NORM), head, factor=model.logit_scale)
        return logits[:, : model.vocabulary]

    def _embed(self) -> Floats:
        [(_, table)] = self._matrices(EMBEDDING, self._model.embedding_scale)
        x = self._buffer("residual", table.inputs)
        self.program.embed(table, x)
        if (smoothing := self._tensors.get(f"{EMBEDDING}.smoothing")) is not None:
            unrotate(self.program, x, 1 / smoothing)
        return x

    def _layer(self, x: Floats, index: int) -> Floats:
        model, at = self._model, f"model.layers.{index}"
        queries, layer = self._cache_keys(self._norm(x, f"{at}.input_layernorm"), index)
        if index == len(model.layers) - 1:
            # The last keys and values are cached by now, so only the wanted rows need the rest.
            self.program.batch = self.wanted
            x, queries = self._gather(x, "wanted residual"), self._gather(queries, "wanted queries")
        attended = self._attend(queries, layer)
        [(_, projection)] = self._matrices(f"{at}.self_attn.o_proj")
        if isinstance(projection, BlockMatrix) and model.head_size < self._cache.shape.head_size:
            attended = self._unpad_heads(attended[:, : queries.shape[1]])
        if model.output_norms:
            self._add(x, attended, f"{at}.self_attn.o_proj", f"{at}.post_attention_layernorm")
            gated = self._gate(self._norm(x, f"{at}.pre_feedforward_layernorm"), f"{at}.mlp")
            self._add(x, gated, f"{at}.mlp.down_proj", f"{at}.post_feedforward_layernorm")
        else:
            self._add(x, attended, f"{at}.self_attn.o_proj")
            gated = self._gate(self._norm(x, f"{at}.post_attention_layernorm"), f"{at}.mlp")
            self._add(x, gated, f"{at}.mlp.down_proj")
        return x

    def _cache_keys(self, x: Floats, index: int) -> tuple[Floats, KvLayer]:
        """Writes keys and values to the cache, and returns the queries."""
        model, shape, at = self._model, self._cache.shape, f"model.layers.{index}.self_attn"
        size, described = shape.head_size, model.layers[index]
        counts = shape.heads, shape.kv_heads, shape.kv_heads
        keys, values, end = np.cumsum(counts) * size
        fused = self._linear(x, f"{at}.qkv_proj")[:, :end]
        turning = fused[:, :values]
        if model.head_norms:
            gains = self._tensors[f"{at}.qk_norm.gains"]
            self.program.rms_norm(
                turning, turning, gains, group=size, unpadded=model.head_size, epsilon=model.epsilon
            )
        if described.rotary:
            self.program.rope(turning, self.angles[described.rotary].table)
        centres, bias = None, self._tensors.get(f"{at}.qkv_proj.bias")
        if shape.quantised:
            self.program.hadamard(fused, head_block(size))
            if bias is not None and not model.head_norms:
                key_bias = bias[keys:values].reshape(-1, size)
                centres = key_centres(key_bias, described.rotary, self._cache.context)
        layer = KvLayer(index, described.window, centres)
        self.program.store_kv(fused[:, keys:values], fused[:, values:], layer)
        return fused[:, :keys], layer

    def _attend(self, queries: Floats, layer: KvLayer) -> Floats:
        shape, width, scale = self._cache.shape, queries.shape[1], self._model.attention_scale
        attended = self._buffer("attended", padded(width))
        if not shape.quantised:
            self.program.attention(queries, attended[:, :width], layer, scale)
            return attended
        # Each pair of unnormalised Hadamard transforms multiplies by the size of their blocks.
        block = head_block(shape.head_size)
        self.program.attention(queries, attended[:, :width], layer, scale / block)
        self.program.hadamard(attended[:, :width], block)
        # Into a copy, since the projection overwrites its input, and the padding must stay zero.
        copy = self._buffer("attended copy", padded(width))
        self.program.scale(attended, np.full(padded(width), 1 / block, np.float32), copy)
        return copy

    def _unpad_heads(self, x: Floats) -> Floats:
        """Blocks have no room for padding between their inputs."""
        model = self._model
        y = self._buffer("unpadded", padded(model.heads * model.head_size))
        self.program.unpad(x, y, group=self._cache.shape.head_size, unpadded=model.head_size)
        return y

    def _gate(self, x: Floats, at: str) -> Floats:
        gate, up = np.split(self._linear(x, f"{at}.gate_up_proj"), 2, axis=1)
        self.program.gate(gate, up, self._model.activation)
        return gate

    def _add(self, x: Floats, branch: Floats, projection: str, norm: str | None = None) -> None:
        """Projects a branch onto the residual stream."""
        factor = self._model.residual_scale
        if norm:
            self.program.add(self._norm(self._linear(branch, projection), norm, factor), x)
        else:
            self._linear(branch, projection, factor=factor, onto=x)

    def _norm(self, x: Floats, name: str, factor: float = 1.0) -> Floats:
        model, width = self._model, x.shape[1]
        y, gains = self._buffer("normed", width), times(self._tensors[f"{name}.gains"], factor)
        self.program.rms_norm(x, y, gains, group=width, unpadded=model.width, epsilon=model.epsilon)
        return y

    def _linear(
        self, x: Floats, name: str, *, factor: float = 1.0, onto: Floats | None = None
    ) -> Floats:
        """Overwrites `x`."""
        if (smoothing := self._tensors.get(f"{name}.smoothing")) is not None:
            rotate(self.program, x, 1 / smoothing)
        parts = self._matrices(name, factor)
        width = max(start + matrix.outputs for start, matrix in parts)
        y = self._buffer(name.rpartition(".")[2], width) if onto is None else onto
        biases = self._tensors.get(f"{name}.bias")
        # In order, since each part overwrites the padding of the one before.
        for start, matrix in parts:
            outputs = slice(start, start + matrix.outputs)
            bias = None if biases is None else times(biases[outputs], factor)
            self._multiply(x, matrix, y[:, outputs], bias, accumulate=onto is not None)
        return y

    def _multiply(
        self,
        x: Floats,
        matrix: Matrix | BlockMatrix,
        y: Floats,
        bias: Floats | None,
        *,
        accumulate: bool,
    ) -> None:
        if isinstance(matrix, BlockMatrix):
            scratch = self._block_rows(matrix.inputs)
            self.program.block_matmul(x, scratch, matrix, y, bias=bias, accumulate=accumulate)
            return
        inputs: NDArray[Any] = x
        if matrix.quantised:
            inputs = self._quantised_buffer(matrix.inputs)
            self.program.quantise(x, inputs)
        self.program.matmul(inputs, matrix, y, bias=bias, accumulate=accumulate)

    def _gather(self, x: Floats, purpose: str) -> Floats:
        y = self._buffer(purpose, x.shape[1])
        self.program.gather(x, y)
        return y

    def _matrices(self, name: str, factor: float = 1.0) -> list[tuple[int, Matrix | BlockMatrix]]:
        """A projection's parts, each with its first output."""
        tensors = self._tensors
        if (starts := tensors.get(f"{name}.starts")) is None:
            return [(0, stored_matrix(tensors, name, factor))]
        return [(at, stored_matrix(tensors, f"{name}.{at}", factor)) for at in starts.tolist()]

    def _buffer(self, purpose: str, width: int) -> Floats:
        """All layers share it."""
        if (purpose, width) not in self._buffers:
            self._buffers[purpose, width] = activations(self.tokens.capacity, width)
        return self._buffers[purpose, width]

    def _quantised_buffer(self, width: int) -> NDArray[Any]:
        if ("quantised", width) not in self._buffers:
            rows = zeros((self.tokens.capacity,), ops.quantised_row(width))
            self._buffers["quantised", width] = rows
        return self._buffers["quantised", width]
