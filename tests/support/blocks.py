"""Matrices of every ggml type. The gguf package cannot write most, so their bytes are random."""

import gguf
import numpy as np

from tests.support.gguf import Blocks, prefixed, smol_vocabulary, write_gguf

_HALVES = {"Q2_K": [80, 82], "Q3_K": [108], "Q6_K": [208], "MXFP4": []}
_HALVES |= {kind: [0, 2] for kind in ("Q4_1", "Q5_1", "Q4_K", "Q5_K")}
"""Where a block has 16-bit floats, unless it has just one, at its start."""


def dequantised(blocks):
    return gguf.dequantize(blocks.rows, gguf.GGMLQuantizationType[blocks.type])


def random_blocks(random, kind, outputs, inputs, *, size=None, fill=None):
    """Scales vary widely, unless the weights are to have about a `size`. `fill` picks the bytes."""
    weights, length = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    count = outputs * inputs // weights
    data = random.integers(0, 256, (count, length), np.uint8)
    if fill:
        data[...] = random.choice(fill, (count, 1))

    def scaled(scales):
        for at in _HALVES.get(kind, [0]):
            signs = 1 if size and at == 0 else random.choice([-1, 1], scales.shape)
            data[:, at : at + 2] = (scales * signs).astype(np.float16).view(np.uint8)
        if kind == "MXFP4":
            data[:, :1] = 128 + np.log2(scales).round()
        return Blocks(data.reshape(outputs, -1), kind)

    if size is None:
        return scaled(2 ** random.uniform(-24, 4, (count, 1)))
    spread = np.sqrt(np.square(dequantised(scaled(np.ones((count, 1))))).mean())
    return scaled(random.uniform(0.5, 1.5, (count, 1)) * size / spread)


def write_block_model(path, kinds, *, width=256, mlp_width=256, head_size=40, dense=None):
    """A Qwen2 of two layers and 512 tokens, whose matrices take the `kinds` in turn.

    Its heads need padding. One whose rows are not whole blocks of its kind takes Q5_0, as in
    llama.cpp. `dense` is a path for the same weights in float32.
    """
    random, heads, kv_heads = np.random.default_rng(0), 4, 1
    queries, keys = heads * head_size, kv_heads * head_size
    shapes = {"token_embd": (512, width), "output": (512, width)}
    vectors = {"output_norm.weight": np.ones(width)}
    for at in ("blk.0", "blk.1"):
        outputs = {"attn_q": queries, "attn_k": keys, "attn_v": keys}
        vectors |= {f"{at}.{name}.bias": random.normal(size=n) for name, n in outputs.items()}
        vectors |= {
            f"{at}.{name}_norm.weight": random.uniform(0.5, 1.5, width) for name in ("attn", "ffn")
        }
        outputs |= {"ffn_gate": mlp_width, "ffn_up": mlp_width}
        shapes |= {f"{at}.{name}": (count, width) for name, count in outputs.items()}
        shapes |= {f"{at}.attn_output": (width, queries), f"{at}.ffn_down": (width, mlp_width)}
    matrices = {}
    for index, (name, (rows, inputs)) in enumerate(shapes.items()):
        kind = kinds[index % len(kinds)]
        if kind == "F16":
            floats = random.normal(0, inputs**-0.5, (rows, inputs)).astype(np.float16)
            matrices[f"{name}.weight"] = Blocks(floats.view(np.uint8), kind)
            continue
        whole = inputs % gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][0] == 0
        matrices[f"{name}.weight"] = random_blocks(
            random, kind if whole else "Q5_0", rows, inputs, size=inputs**-0.5
        )
    settings = {
        "context_length": 2048,
        "block_count": 2,
        "embedding_length": width,
        "feed_forward_length": mlp_width,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "attention.layer_norm_rms_epsilon": 1e-6,
    }
    metadata = prefixed("qwen2", settings) | smol_vocabulary(512)
    vectors = {name: vector.astype(np.float32) for name, vector in vectors.items()}
    write_gguf(path, metadata, vectors | matrices)
    if dense:
        write_gguf(dense, metadata, vectors | {k: dequantised(v) for k, v in matrices.items()})
    return path
