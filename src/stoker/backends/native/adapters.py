"""LoRA adapters over a decoder. Around each projection, an adapter's rows get y += B (A x).

Each adapter has batches of its own, whose indices are its rows of the step. Its operations are
spliced into a second program, so a step with no adapter runs what it would if none were loaded.
"""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import xxhash

from stoker.backends.native.arrays import Floats, activations, pad_groups, padded, require, zeros
from stoker.backends.native.batch import Batch
from stoker.backends.native.builder import Site
from stoker.backends.native.decoder import Decoder
from stoker.backends.native.ops import PANEL
from stoker.backends.native.packing import pack_floats
from stoker.backends.native.program import Program
from stoker.core.backend import Chunk
from stoker.core.errors import ModelError
from stoker.core.memory import release_free_memory
from stoker.formats.adapters import read_adapter
from stoker.formats.lora import Factors, Lora, Update
from stoker.formats.weight_files import some
from stoker.models.adapters import Share, match
from stoker.models.tensor_shapes import tensor_shapes

log = logging.getLogger(__name__)


class Adapters:
    """Those that are loaded, by a hash of their weights. Two that are alike are held once."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._loaded: dict[str, Adapter] = {}
        self._loads: Counter[str] = Counter()
        self._program = decoder.program

    def load(self, path: Path) -> str:
        lora = read_adapter(path)
        shares = match(lora, self._decoder.model)
        _mention_unused(lora, shares.values())
        adapter = Adapter(self._decoder, shares)
        self._loaded.setdefault(adapter.key, adapter)
        self._loads[adapter.key] += 1
        self._splice()
        return adapter.key

    def unload(self, key: str) -> None:
        self._loads[key] -= 1
        if not self._loads[key]:
            del self._loads[key], self._loaded[key]
            self._splice()

    def program_for(self, chunks: Sequence[Chunk]) -> Program:
        """It tells each adapter which rows are its own."""
        if not (used := {chunk.adapter for chunk in chunks if chunk.adapter}):
            return self._decoder.program
        if missing := used - self._loaded.keys():
            raise ValueError(f"the adapter {missing.pop()} is not loaded")
        tokens = _rows_by_adapter(chunks, [len(chunk.tokens) for chunk in chunks])
        wanted = _rows_by_adapter(chunks, [chunk.logit_count for chunk in chunks])
        for key, adapter in self._loaded.items():
            if key in used or adapter.tokens.struct.rows:
                adapter.tokens.fill(tokens.get(key, ()))
                adapter.wanted.fill(wanted.get(key, ()))
        return self._program

    def _splice(self) -> None:
        programs = [(each.program, each.places) for each in self._loaded.values()]
        self._program = self._decoder.program.spliced(programs)
        release_free_memory()


class Adapter:
    """Each operation of `program` goes before the one of the decoder's that `places` gives."""

    def __init__(self, decoder: Decoder, shares: Mapping[str, Share]) -> None:
        rows = decoder.program.batch.capacity
        self.tokens, self.wanted = Batch(rows, rows), Batch(rows, rows)
        self.program = Program(self.tokens)
        self.places: list[int] = []
        self._shares, self._shapes = shares, dict(tensor_shapes(decoder.model))
        self._buffers: dict[int, Floats] = {}
        self._digest = xxhash.xxh3_128()
        reached = {module for site in decoder.sites for module in site.projection.modules}
        require(reached.issuperset(shares), "a module is adapted that no projection has")
        for site in decoder.sites:
            if not shares.keys().isdisjoint(site.projection.modules):
                is_wanted = site.batch in decoder.wanted.values()
                self._adapt(site, self.wanted if is_wanted else self.tokens)
        self.key = self._digest.hexdigest()

    def _adapt(self, site: Site, batch: Batch) -> None:
        """The projection's modules have one input, so all their A are one product."""
        parts = list(self._parts(site))
        factors = {share.update: _read(share, module) for module, share, _ in parts}
        ends = dict(zip(factors, accumulate(update.rank for update in factors), strict=True))
        low = self._shrink(site, batch, np.concatenate([a for a, _ in factors.values()]))
        self.program.batch = batch
        for module, share, outputs in parts:
            update, end = share.update, ends[share.update]
            b = site.projection.pad_outputs(factors[update][1][share.outputs])
            b *= update.scale * site.factor
            if site.output_factors is not None:
                b *= site.output_factors[outputs, None]
            x = low[:, end - update.rank : end]
            self.program.thin_matmul(x, pack_floats(b).panels, site.y[:, outputs], accumulate=True)
            self._note(module, b, site.end)

    def _shrink(self, site: Site, batch: Batch, a: Floats) -> Floats:
        """A x, for an embedding by looking each token up."""
        a = pad_groups(a, len(a), rank := padded(len(a), PANEL))
        low = self._buffers.setdefault(rank, activations(batch.capacity, rank))
        if site.x is None:
            self.program.batch, table = site.batch, zeros(a.T.shape)
            table[...] = a.T
            self.program.gather(table, low)
        else:
            self.program.batch, panels = batch, pack_floats(site.projection.pad_inputs(a)).panels
            self.program.thin_matmul(site.x, panels, low)
        self._note(site.projection.name, a, site.start)
        return low

    def _parts(self, site: Site) -> Iterator[tuple[str, Share, slice]]:
        """Each module that is adapted, with its outputs among the projection's."""
        end = 0
        for module in site.projection.modules:
            rows, columns = self._shapes[f"{module}.weight"]
            count = columns if site.x is None else rows  # A table has a row for each token.
            start, end = end, end + site.projection.padded_outputs(count)
            if share := self._shares.get(module):
                yield module, share, slice(start, end)

    def _note(self, name: str, weights: Floats, place: int) -> None:
        """For the operation that was just listed."""
        self.places.append(place)
        self._digest.update(f"{name} {weights.shape}".encode() + weights.tobytes())


def _read(share: Share, module: str) -> Factors:
    a, b = share.update.read()
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise ModelError(
            f"Its weights for {module} are not all finite, as when training diverges. Take an "
            "earlier checkpoint."
        )
    return a[:, share.inputs], b


def _rows_by_adapter(chunks: Sequence[Chunk], counts: list[int]) -> dict[str | None, list[int]]:
    rows: dict[str | None, list[int]] = {}
    for chunk, count, end in zip(chunks, counts, accumulate(counts), strict=True):
        rows.setdefault(chunk.adapter, []).extend(range(end - count, end))
    return rows


def _mention_unused(lora: Lora, shares: Collection[Share]) -> None:
    used: set[Update] = {share.update for share in shares}
    if skipped := [name for name, update in lora.updates.items() if update not in used]:
        log.info(
            "%s also adapts %s, outside the language model. That is not applied.",
            lora.file,
            some(skipped),
        )
    if lora.frozen:
        log.warning(
            "%s holds a copy of %s. The base's own is used, which is right unless it was changed "
            "before training.",
            lora.file,
            some(lora.frozen),
        )
