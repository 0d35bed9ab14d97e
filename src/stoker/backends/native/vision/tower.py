"""A vision tower's forward pass, as short programs that each take one slab of a tile's patches.

The whole tile's residual stream is kept, and one layer's keys and values. A layer first stores
those of every slab. Then each slab attends to them all, and goes through the MLP.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats, activations, padded
from stoker.backends.native.batch import Batch, Extent, KvBatch
from stoker.backends.native.builder import Builder
from stoker.backends.native.kv_cache import KvCache, KvShape
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.listing import KvLayer
from stoker.backends.native.ops import PAGE_TOKENS
from stoker.backends.native.positions import Angles
from stoker.backends.native.program import Program
from stoker.backends.native.projections import Projection, padded_head
from stoker.backends.native.rotation import head_gain, rotate_heads
from stoker.backends.native.vision.patches import Patches
from stoker.core.backend import Encoding
from stoker.models.vision.description import Projector, Tower, Vision
from stoker.models.vision.tensors import PATCHES, POSITIONS

SLAB_ROWS = 512
_ONLY_LAYER = KvLayer(0)


@dataclass(frozen=True, slots=True)
class _Projecting:
    """A projector's two programs. In between, each token's patches are merged into one row."""

    on_patches: Program
    patches: Floats
    merged: Floats
    on_tokens: Program
    result: Floats


def kv_shape(tower: Tower, *, quantised: bool) -> KvShape:
    return KvShape(1, tower.heads, tower.heads, padded_head(tower.head_size), quantised)


def most_patches(vision: Vision) -> int:
    return vision.tiler.largest_tile * vision.tower.merge**2


class VisionTower:
    def __init__(
        self,
        vision: Vision,
        tensors: Mapping[str, NDArray[Any]],
        runner: KernelRunner,
        threads: int,
        *,
        quantised: bool,
    ) -> None:
        self._tower = tower = vision.tower
        self._runner, self._per_token, most = runner, tower.merge**2, most_patches(vision)
        self._cache = KvCache(kv_shape(tower, quantised=quantised), -(-most // PAGE_TOKENS), most)
        self._angles = Angles(most)
        tokens = max(SLAB_ROWS // self._per_token, 1)
        self._slab = KvBatch(tokens * self._per_token, most, self._cache, threads)
        self._tokens = Batch(tokens, tokens)
        self._build = Builder(Program(self._slab), tensors, tower.width, tower.epsilon)
        self._stream = activations(most, padded(tower.width))
        self._values = self._build.buffer("values", padded(3 * tower.patch**2))
        self._positions = self._build.buffer("stream", padded(tower.width))
        self._embedding = self._embed()
        names = [f"layers.{index}" for index in range(tower.layers)]
        self._layers = [(self._store(at), self._attend_and_feed(at)) for at in names]
        self._projectors = [self._project(*each) for each in enumerate(tower.projectors)]

    def encode(self, patches: Patches) -> Encoding:
        """The result is `[token, projector, channel]`."""
        tower, table = self._tower, self._build.tensors[POSITIONS]
        tokens = len(patches) // self._per_token
        result = np.empty((tokens, len(tower.projectors), tower.output_width), np.float32)
        self._angles.reach(int(patches.coordinates.max()) + 1)
        for rows in self._slabs(patches):
            _put(self._values, patches.values(rows))
            _put(self._positions, patches.position_embeddings(rows, table))
            self._embedding.run(self._runner)
            yield
        for done, programs in enumerate(self._layers, 1):
            for program in programs:
                for _ in self._slabs(patches):
                    program.run(self._runner)
                    yield
            for index in (at for at, each in enumerate(tower.projectors) if each.after == done):
                for rows in self._slabs(patches):
                    own = slice(rows.start // self._per_token, rows.stop // self._per_token)
                    result[own, index] = self._run_projector(index, len(rows))
                    yield
        return result

    def _slabs(self, patches: Patches) -> Iterator[range]:
        """It fills the batch with each in turn."""
        count, size = len(patches), self._slab.capacity
        pages = range(-(-count // PAGE_TOKENS))
        for start in range(0, count, size):
            rows = range(start, min(start + size, count))
            self._slab.fill(rows, [Extent(start, len(rows), pages, visible=count)])
            self._slab.locate(patches.coordinates[rows.start : rows.stop])
            yield rows

    def _run_projector(self, index: int, rows: int) -> Floats:
        projecting, tokens = self._projectors[index], rows // self._per_token
        projecting.on_patches.run(self._runner)
        patches = projecting.patches[:rows, : self._tower.width].reshape(
            tokens, self._per_token, -1
        )
        is_pooled = self._tower.projectors[index].pooled
        _put(projecting.merged, patches.mean(1) if is_pooled else patches.reshape(tokens, -1))
        self._tokens.fill(range(tokens))
        projecting.on_tokens.run(self._runner)
        return projecting.result[:tokens, : self._tower.output_width]

    # The programs

    def _embed(self) -> Program:
        build = self._build
        build.linear(self._values, Projection.of(PATCHES), onto=self._positions)
        build.program.scatter(self._positions, self._stream)
        return build.program

    def _store(self, at: str) -> Program:
        program, x = self._begin()
        heads = self._heads(x, at, "kv_proj", 2)
        keys, values = np.split(heads, 2, axis=1)
        self._turn(keys, heads)
        program.store_kv(keys, values, _ONLY_LAYER)
        return program

    def _attend_and_feed(self, at: str) -> Program:
        (program, x), build, shape = self._begin(), self._build, self._cache.shape
        queries = self._heads(x, at, "q_proj", 1)
        self._turn(queries, queries)
        attended, gain = build.buffer("attended", padded(queries.shape[1])), head_gain(shape)
        heads = attended[:, : queries.shape[1]]
        program.attention(queries, heads, _ONLY_LAYER, self._tower.head_size**-0.5 / gain)
        rotate_heads(program, heads, shape)
        # Into a copy, since the projection overwrites its input, and the padding must stay zero.
        build.linear(build.copy(attended, 1 / gain), Projection.of(f"{at}.o_proj"), onto=x)
        hidden = build.linear(build.layer_norm(x, f"{at}.mlp_norm"), Projection.of(f"{at}.up_proj"))
        program.activate(hidden, self._tower.activation)
        build.linear(hidden, Projection.of(f"{at}.down_proj"), onto=x)
        program.scatter(x, self._stream)
        return program

    def _project(self, index: int, projector: Projector) -> _Projecting:
        (on_patches, patches), at = self._begin(), f"projectors.{index}"
        if projector.patch_norm:
            patches = self._build.layer_norm(patches, f"{at}.patch_norm")
        width = self._tower.merged_width(projector)
        build = Builder(Program(self._tokens), self._build.tensors, width, self._tower.epsilon)
        x = merged = build.buffer("merged", padded(width))
        if projector.token_norm == "layer":
            x = build.layer_norm(x, f"{at}.token_norm")
        elif projector.token_norm == "rms":
            x = build.norm(x, f"{at}.token_norm")
        if projector.mlp:
            build.program.activate(x := build.linear(x, Projection.of(f"{at}.up_proj")), "gelu")
        result = build.linear(x, Projection.of(f"{at}.out_proj"))
        return _Projecting(on_patches, patches, merged, build.program, result)

    def _begin(self) -> tuple[Program, Floats]:
        """A new program, and the slab's part of the residual stream."""
        self._build.program = Program(self._slab)
        return self._build.program, self._build.gather(self._stream, "stream")

    def _heads(self, x: Floats, at: str, module: str, kinds: int) -> Floats:
        normed, shape = self._build.layer_norm(x, f"{at}.attention_norm"), self._cache.shape
        heads = self._build.linear(normed, Projection.of(f"{at}.{module}"))
        return heads[:, : kinds * shape.heads * shape.head_size]

    def _turn(self, turning: Floats, heads: Floats) -> None:
        """Some of the heads turn with their position. Then all are rotated to suit 8 bits."""
        program = self._build.program
        if rotary := self._tower.rotary:
            axes = np.repeat(np.array([1, 2], np.int32), len(rotary.frequencies) // 2)
            program.rope(turning, self._angles.table(rotary), axes)
        rotate_heads(program, heads, self._cache.shape)


def _put(buffer: Floats, rows: Floats) -> None:
    """The buffer's padding stays zero."""
    buffer[: len(rows), : rows.shape[1]] = rows
