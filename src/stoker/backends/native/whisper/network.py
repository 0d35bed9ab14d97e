"""Whisper's forward pass, as programs.

The encoder runs once for each window, a layer to a program. It ends by filling a KV cache for the
decoder's cross-attention, which is then ordinary attention that stores nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats, activations, padded, zeros
from stoker.backends.native.batch import Batch, Extent, KvBatch
from stoker.backends.native.builder import Builder
from stoker.backends.native.kv_cache import KvShape
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.listing import KvLayer
from stoker.backends.native.program import Program
from stoker.backends.native.projections import Projection
from stoker.backends.native.rotation import head_gain
from stoker.backends.native.whisper.layers import LayerBuilder, one_sequence
from stoker.core.speech import WINDOW_TICKS, Samples, SpeechLimits
from stoker.formats.whisper_config import WhisperConfig
from stoker.models.mel import FRAMES, log_mel
from stoker.models.whisper import DECODER, EMBEDDING, ENCODER, EPSILON, HEAD, TAPS, layers_of


class NativeWhisper:
    def __init__(
        self,
        model: WhisperConfig,
        tensors: Mapping[str, NDArray[Any]],
        shape: KvShape,
        limits: SpeechLimits,
        runner: KernelRunner,
        threads: int,
    ) -> None:
        """`shape` is that of the decoder's caches."""
        self.limits = limits
        self._model, self._tensors, self._runner = model, tensors, runner
        context, aligned = limits.context, len(model.alignment_heads)
        heard = one_sequence(shape, WINDOW_TICKS)
        self._aligned_keys = zeros((aligned, WINDOW_TICKS, shape.head_size))
        self._aligned_queries = zeros((aligned, context, shape.head_size))

        self._first = _Convolution(f"{ENCODER}.conv1", tensors, model.num_mel_bins, stride=1)
        self._second = _Convolution(f"{ENCODER}.conv2", tensors, model.d_model, stride=2)
        scratch = one_sequence(replace(shape, layers=1), WINDOW_TICKS)
        ticks = [KvBatch(WINDOW_TICKS, WINDOW_TICKS, each, threads) for each in (scratch, heard)]
        for batch in ticks:
            _fill(batch, range(WINDOW_TICKS), visible=WINDOW_TICKS)
        self._encoder = list(self._list_encoder(*ticks))

        self._tokens = KvBatch(context, model.vocab_size, one_sequence(shape, context), threads)
        self._queries = KvBatch(context, context, heard, threads)
        self._last = Batch(1, context)
        self._positions = activations(context, model.d_model)
        self._decoder, self._logits = self._list_decoder()

    def listen(self, samples: Samples) -> Iterator[None]:
        frames = log_mel(samples, self._model.num_mel_bins)
        x = self._second.run(self._first.run(frames, self._runner), self._runner)
        x += self._tensors[f"{ENCODER}.positions"]
        for program in self._encoder:
            yield
            program.run(self._runner)

    def decode(self, tokens: Sequence[int], position: int) -> Floats:
        count = len(tokens)
        _fill(self._tokens, tokens, position)
        _fill(self._queries, range(count), visible=WINDOW_TICKS)
        self._last.fill([count - 1])
        self._positions[:count] = self._tensors[f"{DECODER}.positions"][position:][:count]
        self._decoder.run(self._runner)
        return self._logits

    def alignment(self, count: int) -> Floats:
        shape = self._queries.cache.shape
        scale = shape.head_size**-0.5 / head_gain(shape)
        queries = self._aligned_queries[:, :count] * np.float32(scale)
        scores: Floats = queries @ self._aligned_keys.transpose(0, 2, 1)
        return scores

    def _list_encoder(self, own: KvBatch, heard: KvBatch) -> Iterator[Program]:
        x, build = self._second.output, LayerBuilder(own, self._tensors, self._model.d_model)
        for layer in layers_of(self._model, ENCODER):
            build.program = Program(own)
            build.self_attention(x, layer, KvLayer(0))
            build.feed_forward(x, layer)
            yield build.program
        for index, layer in enumerate(layers_of(self._model, DECODER)):
            build.program = Program(heard)
            states = build.layer_norm(x, f"{ENCODER}.layer_norm")
            keys, values = build.heads(states, f"{layer}.encoder_attn.kv_proj")
            self._keep_aligned(build, index, keys, self._aligned_keys)
            build.program.store_kv(keys, values, KvLayer(index))
            yield build.program

    def _list_decoder(self) -> tuple[Program, Floats]:
        model, tensors = self._model, self._tensors
        build = LayerBuilder(self._tokens, tensors, model.d_model)
        program, x = build.program, build.embed(EMBEDDING)
        program.add(self._positions, x)
        for index, layer in enumerate(layers_of(model, DECODER)):
            program.batch = self._tokens
            build.self_attention(x, layer, KvLayer(index))
            program.batch, name = self._queries, f"{layer}.encoder_attn"
            [queries] = build.heads(build.layer_norm(x, f"{name}_layer_norm"), f"{name}.q_proj")
            self._keep_aligned(build, index, queries, self._aligned_queries)
            build.attend(queries, name, KvLayer(index), onto=x)
            build.feed_forward(x, layer)
        states = build.layer_norm(x, f"{DECODER}.layer_norm")
        program.batch, last = self._last, Builder(program, tensors, model.d_model, EPSILON)
        head = Projection.of(HEAD if f"{HEAD}.panels" in tensors else EMBEDDING)
        return program, last.linear(last.gather(states, "last"), head)[0, : model.vocab_size]

    def _keep_aligned(self, build: LayerBuilder, index: int, heads: Floats, kept: Floats) -> None:
        for (layer, head), rows in zip(self._model.alignment_heads, kept, strict=True):
            if layer == index:
                build.keep_head(heads, head, rows)


class _Convolution:
    """With its activation. Each output is a matmul of `TAPS` frames, laid side by side."""

    def __init__(
        self, name: str, tensors: Mapping[str, NDArray[Any]], channels: int, stride: int
    ) -> None:
        self._stride, rows = stride, FRAMES // stride
        self._program = Program(Batch(rows, rows))
        self._program.batch.fill(range(rows))
        build = Builder(self._program, tensors, channels, EPSILON)
        self._input = build.buffer("taps", padded(TAPS * channels))
        self.output = build.linear(self._input, Projection.of(name))
        self._program.activate(self.output, "gelu")

    def run(self, frames: Floats, runner: KernelRunner) -> Floats:
        framed, channels = np.pad(frames, ((1, 1), (0, 0))), frames.shape[1]
        for tap in range(TAPS):
            columns = slice(tap * channels, (tap + 1) * channels)
            self._input[:, columns] = framed[tap : tap + FRAMES : self._stride]
        self._program.run(runner)
        return self.output


def _fill(batch: KvBatch, indices: Sequence[int], position: int = 0, visible: int = 0) -> None:
    pages = range(len(batch.cache.pages))
    batch.fill(indices, [Extent(position, len(indices), pages, visible=visible)])
