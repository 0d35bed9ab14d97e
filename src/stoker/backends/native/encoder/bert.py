"""The forward pass of BERT and its kin, as a program."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats, padded
from stoker.backends.native.batch import Batch, KvBatch
from stoker.backends.native.builder import Builder
from stoker.backends.native.encoder.encoder import extents_of, rows_of, scratch_cache
from stoker.backends.native.kv_cache import KvShape
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.listing import KvLayer
from stoker.backends.native.positions import Angles
from stoker.backends.native.program import Program
from stoker.backends.native.projections import Projection, padded_head
from stoker.core.encoder import Text
from stoker.models.encoders.description import BertLike


class BertNetwork:
    def __init__(
        self,
        model: BertLike,
        tensors: Mapping[str, NDArray[Any]],
        context: int,
        rows: int,
        threads: int,
    ) -> None:
        self._model, self._tensors = model, tensors
        shape = KvShape(1, model.heads, model.heads, padded_head(model.head_size), quantised=False)
        self._angles = Angles(context)
        self._tokens = KvBatch(rows, rows, scratch_cache(shape, rows, context), threads)
        self._wanted = Batch(rows, rows)
        self._program = Program(self._tokens)
        self._build = Builder(self._program, tensors, model.width, model.epsilon)
        self._embedded = self._build.buffer("embedded", padded(model.width))
        self._states = self._forward(self._embedded)[:, : model.width]

    def states(
        self, texts: Sequence[Text], wanted: Sequence[range], runner: KernelRunner
    ) -> Floats:
        count = 0
        for text in texts:
            self._embed(text, self._embedded[count : count + len(text.tokens), : self._model.width])
            self._angles.reach(len(text.tokens))
            count += len(text.tokens)
        # A text that came to NaN leaves it in the padding, where it would spoil every later text.
        self._embedded[:count, self._model.width :] = 0
        self._tokens.fill(range(count), extents_of(texts))
        self._wanted.fill(rows_of(texts, wanted))
        self._program.run(runner)
        return self._states

    def _embed(self, text: Text, x: Floats) -> None:
        model, tables = self._model, self._tensors
        x[:] = tables["words"][text.tokens]
        if model.token_types:
            types = np.zeros(len(x), np.intp)
            types[len(x) - text.second_segment :] = model.token_types > 1
            x += tables["types"][types]
        if model.first_position is not None:
            x += tables["positions"][model.first_position :][: len(x)]

    def _forward(self, x: Floats) -> Floats:
        model, build = self._model, self._build
        build.layer_norm(x, "0.embedding_norm", x)
        for layer in range(len(model.layers)):
            normed = (
                build.layer_norm(x, f"{layer}.attention_norm") if model.pre_norm and layer else x
            )
            attended = self._attend(normed, layer)
            if layer == len(model.layers) - 1:
                self._program.batch = self._wanted
                x, attended = build.gather(x, "wanted"), build.gather(attended, "wanted attended")
            build.linear(attended, Projection.of(f"{layer}.o_proj"), onto=x)
            if model.pre_norm:
                self._feed_forward(build.layer_norm(x, f"{layer}.mlp_norm"), layer, onto=x)
            else:
                self._feed_forward(build.layer_norm(x, f"{layer}.attention_norm", x), layer, onto=x)
                build.layer_norm(x, f"{layer}.mlp_norm", x)
        return build.layer_norm(x, "0.final_norm", x) if model.pre_norm else x

    def _attend(self, x: Floats, layer: int) -> Floats:
        model, program, cache = self._model, self._program, self._tokens.cache
        described, width = model.layers[layer], model.heads * cache.shape.head_size
        fused = self._build.linear(x, Projection.of(f"{layer}.qkv_proj"))
        queries, keys, values = np.split(fused[:, : 3 * width], 3, axis=1)
        if described.rotary:
            program.rope(fused[:, : 2 * width], self._angles.table(described.rotary))
        reach = cache.context if described.reach is None else described.reach
        place = KvLayer(0, window=reach + 1, ahead=reach)
        program.store_kv(keys, values, place)
        attended = self._build.buffer("attended", padded(width))
        program.attention(queries, attended[:, :width], place, model.head_size**-0.5)
        return attended

    def _feed_forward(self, x: Floats, layer: int, onto: Floats) -> None:
        inner = self._build.linear(x, Projection.of(f"{layer}.up_proj"))
        if self._model.gated:
            inner, up = np.split(inner, 2, axis=1)
            self._program.gate(inner, up, self._model.activation)
        else:
            self._program.activate(inner, self._model.activation)
        self._build.linear(inner, Projection.of(f"{layer}.down_proj"), onto=onto)
