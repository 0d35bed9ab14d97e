"""Runs a compiled graph whose attention is paged."""

import math
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from stoker.backends.page_pools import PagePool
from stoker.backends.paged_cache import PagedKvCache
from stoker.backends.sizing import CacheSize
from stoker.core.backend import Chunk, Limits, Logits
from stoker.core.memory import avoid_huge_pages

PAGE_TOKENS = 32
_SEQUENCES = 4096


def cache_bytes_per_token(compiled: ov.CompiledModel) -> int:
    ports = _cache_ports(compiled)
    return (
        sum(math.prod(_page_shape(port)) * port.element_type.size for port in ports) // PAGE_TOKENS
    )


class OpenVinoPagedBackend(PagedKvCache):
    def __init__(
        self, compiled: ov.CompiledModel, size: CacheSize, batch_tokens: int, fingerprint: str
    ) -> None:
        pages = -(-size.capacity // PAGE_TOKENS)
        self.fingerprint = fingerprint
        limits = Limits(
            context=size.context,
            vocabulary=compiled.output(0).partial_shape[-1].get_length(),
            capacity=pages * PAGE_TOKENS,
            max_handles=_SEQUENCES,
            batch_tokens=batch_tokens,
            memory=size.memory,
            max_growth=size.max_growth,
            token_bytes=size.token_bytes,
        )
        self._request = compiled.create_infer_request()
        self._ports = {port.any_name: port for port in compiled.inputs}
        most = pages + size.max_growth // PAGE_TOKENS
        arrays = [self._allocate(port, most) for port in _cache_ports(compiled)]
        for array in arrays:
            avoid_huge_pages(array[pages:])  # Each of so many arrays would overrun its share.
        super().__init__([PagePool(arrays, PAGE_TOKENS, PAGE_TOKENS)], limits)

    def forward(self, chunks: Sequence[Chunk]) -> Logits:
        spans = [self.pools[0][chunk.handle] for chunk in chunks]
        past = [span.length for span in spans]
        self.extend(chunks)
        ends = list(accumulate(len(chunk.tokens) for chunk in chunks))
        rows = [
            row
            for chunk, end in zip(chunks, ends, strict=True)
            for row in range(end - chunk.logit_count, end)
        ]
        positions = (range(start, span.length) for start, span in zip(past, spans, strict=True))
        self._feed(
            input_ids=list(chain.from_iterable(chunk.tokens for chunk in chunks)),
            position_ids=list(chain.from_iterable(positions)),
            rows=rows or [0],  # The kernels cannot take an empty batch.
            past_lens=past,
            subsequence_begins=[0, *ends],
            block_indices=list(chain.from_iterable(span.pages for span in spans)),
            block_indices_begins=[0, *accumulate(len(span.pages) for span in spans)],
            max_context_len=max(span.length for span in spans),
        )
        self._request.infer(share_outputs=True)
        logits: Logits = self._request.get_output_tensor(0).data
        return logits[: len(rows)]

    def _allocate(self, port: ov.ConstOutput, pages: int) -> NDArray[np.uint8]:
        """One row of bytes a page. It is never zeroed, so the system commits it as it is used."""
        tensor = ov.Tensor(port.element_type, [pages, *_page_shape(port)])
        self._request.set_tensor(port, tensor)
        data: NDArray[Any] = tensor.data
        return data.view(np.uint8).reshape(pages, -1)

    def _feed(self, **inputs: int | list[int]) -> None:
        for name, values in inputs.items():
            self._request.set_tensor(self._ports[name], ov.Tensor(np.array(values, np.int32)))


def _cache_ports(compiled: ov.CompiledModel) -> list[ov.ConstOutput]:
    return [
        port for port in compiled.inputs if port.any_name.startswith(("key_cache.", "value_cache."))
    ]


def _page_shape(port: ov.ConstOutput) -> list[int]:
    return [dimension.get_length() for dimension in list(port.partial_shape)[1:]]
