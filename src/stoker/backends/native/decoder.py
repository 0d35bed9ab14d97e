"""The decoder's forward pass, as a program. Tokens of all sequences lie along one axis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats, activations
from stoker.backends.native.batch import Batch, KvBatch, StateBatch
from stoker.backends.native.builder import Builder
from stoker.backends.native.kv_cache import Caches
from stoker.backends.native.layers import layer_inputs
from stoker.backends.native.layers.attention import AttentionLayer
from stoker.backends.native.layers.feed_forward import FeedForward
from stoker.backends.native.layers.recurrent import recurrent_layers
from stoker.backends.native.positions import Angles
from stoker.backends.native.program import Program
from stoker.backends.native.projections import Projection
from stoker.backends.native.vision.inputs import TileRows
from stoker.models.layers import Architecture
from stoker.models.tensor_shapes import EMBEDDING, FINAL_NORM, HEAD
from stoker.models.vision.description import Vision


class Decoder:
    """For a step, fill its batches and run `program`. Each cache has batches of its own:

    tokens     the step's tokens
    wanted     those of its rows that need results
    tiles      those of its rows that stand for images
    states     the tokens again, for recurrent layers
    drafts     the rows that are drafts, whose recurrent inputs are then kept in this order
    accepted   some of those. `settling` takes recurrent states through them
    """

    def __init__(
        self,
        model: Architecture,
        tensors: Mapping[str, NDArray[Any]],
        caches: Caches,
        rows: int,
        threads: int,
        vision: Vision | None = None,
    ) -> None:
        self.model = model
        self.vision = vision
        self.tiles = TileRows(vision, rows) if vision else None
        self._caches = caches
        self._attentions, self._recurrent = model.attentions, recurrent_layers(model)
        self.angles = Angles(caches.kv[0].context, vision.sections if vision else None)
        self.tokens = {each: KvBatch(rows, model.vocabulary, each, threads) for each in caches.kv}
        self.wanted = {each: KvBatch(rows, rows, each, threads) for each in caches.kv}
        self.states = StateBatch(rows, model.vocabulary, caches.states)
        self.drafts, self.accepted = Batch(rows, rows), StateBatch(rows, rows, caches.states)
        self.program, self.settling = Program(self.tokens[caches.kv[0]]), Program(self.accepted)
        self._build = Builder(self.program, tensors, model.width, model.epsilon)
        self.sites = self._build.sites
        self._settle = Builder(self.settling, tensors, model.width, model.epsilon)
        self._batches = self.tokens
        self.hidden = self._forward()
        """The wanted rows, after the last norm."""

    def add_head(self) -> Floats:
        """Goes on from `hidden`, which it overwrites, to the logits."""
        model = self.model
        head = Projection(EMBEDDING if model.tied_head else HEAD, (HEAD,))
        logits = self._build.linear(self.hidden, head, factor=model.logit_scale)
        if model.logit_softcap:
            self.program.softcap(logits, model.logit_softcap)
        return logits[:, : model.vocabulary]

    def _forward(self) -> Floats:
        model, build = self.model, self._build
        x = build.embed(EMBEDDING, model.embedding_scale)
        self._join_tiles(x, 0)
        streams = [x, layer_inputs.embed(build, x, model)] if model.layer_input_width else [x]
        # Once the last layer that has a cache has written to it, only the wanted rows matter.
        owners = (at for at, each in self._attentions.items() if each.shares_kv_with is None)
        last_cached = max([*owners, *self._recurrent])
        for index in range(len(model.layers)):
            at = f"model.layers.{index}"
            mix = self._recur if index in self._recurrent else self._attend
            branch, projection = mix(index, streams, index == last_cached)
            x, norm = streams[0], f"{at}.post_attention_layernorm" if model.output_norms else None
            build.add(x, branch, projection, norm, model.residual_scale)
            FeedForward(model, index).forward(build, x)
            if model.layer_input_width:
                layer_inputs.add(build, x, streams[1], model, index)
            if model.layer_scalars:
                self.program.scale(x, np.repeat(build.tensors[f"{at}.layer_scalar"], x.shape[1]))
            if index < last_cached:
                self._join_tiles(x, index + 1)
        return build.norm(x, FINAL_NORM)

    def _join_tiles(self, x: Floats, layers_done: int) -> None:
        if self.tiles:
            self.tiles.join(self.program, x, layers_done)

    def _attend(
        self, index: int, streams: list[Floats], narrows: bool
    ) -> tuple[Floats, Projection]:
        build, (cache, place) = self._build, self._caches.places[index]
        layer = AttentionLayer(f"model.layers.{index}", self._attentions[index])
        normed = build.norm(streams[0], f"{layer.layer}.input_layernorm")
        self.program.batch = self._batches[cache]
        stored, kv_layer = layer.store(build, normed, cache, place, self.angles)
        if narrows:
            stored = self._narrow(self.wanted[cache], streams, stored)
        return layer.attend(build, stored, cache, kv_layer), layer.output

    def _recur(self, index: int, streams: list[Floats], narrows: bool) -> tuple[Floats, Projection]:
        build, layer, state = self._build, self._recurrent[index], self._caches.offsets[index]
        gate, inputs = layer.project(
            build, build.norm(streams[0], f"{layer.layer}.input_layernorm")
        )
        self.program.batch = self.drafts
        self.program.gather(inputs, kept := activations(self.drafts.capacity, layer.input_width))
        layer.advance(self._settle, self._settle.gather(kept, "accepted"), state)
        self.program.batch = self.states
        branch = layer.finish(build, gate, layer.advance(build, inputs, state))
        if narrows:
            branch = self._narrow(self.wanted[self._caches.kv[0]], streams, branch)
        return branch, layer.output

    def _narrow(self, wanted: Batch, streams: list[Floats], branch: Floats) -> Floats:
        """From here on, only the wanted rows are computed."""
        self._batches, self.program.batch = self.wanted, wanted
        streams[:] = (self._build.gather(x, f"wanted {at}") for at, x in enumerate(streams))
        return self._build.gather(branch, "wanted branch")
