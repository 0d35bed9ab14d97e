"""Int8 arithmetic for x86 processors without VNNI, where it reads prompts 1.5 times as fast.

There OpenVINO multiplies matrices in float32 only, but its 1x1 convolution has an integer kernel.
That kernel takes one scale for a whole token, which a language model's few huge channels would
use up. So activations and weights are both rotated first. The rotation cancels in the product,
and spreads each outlier over all channels. To be cheap it has two stages: a Hadamard transform
within each block of channels, and a Hartley transform, which exists in any size, across blocks.
Both are symmetric and orthogonal, so the rotation is its own inverse.
"""

import platform
from collections.abc import Iterable
from functools import cache, reduce

import numpy as np
import openvino as ov
import openvino.opset14 as op
from numpy.typing import NDArray

from stoker.backends.openvino.products import DirectProducts, Matrix, Node, as_constant

_BLOCK = 64
_HADAMARD = reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 6) / np.float32(8)
_PEAK = 127
_ZERO = 128
"""The kernel takes unsigned activations, and this one stands for zero."""


def is_faster(shapes: Iterable[tuple[int, ...]]) -> bool:
    fits = all(shape[1] % _BLOCK == 0 for shape in shapes if len(shape) == 2)
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    return fits and x86 and not _openvino_narrows_activations()


def rotate(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    blocks = (rows.reshape(-1, _BLOCK) @ _HADAMARD).reshape(len(rows), -1, _BLOCK)
    rotated: NDArray[np.float32] = _hartley(blocks.shape[1]) @ blocks
    return rotated.reshape(rows.shape)


def reach(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """What must fit in int8. The kernel adds neighbours' products in 16 bits, and saturates."""
    left, right = rows[:, ::2], rows[:, 1::2]
    largest: NDArray[np.float32] = np.abs([left, right, left + right]).max(axis=0)
    return largest


class RotatedProducts:
    def __init__(self) -> None:
        self._narrowed: dict[Node, tuple[Node, Node]] = {}

    def multiply(self, x: Node, matrix: Matrix) -> Node:
        assert matrix.scales is not None
        outputs, inputs = matrix.values.shape
        if x not in self._narrowed:
            self._narrowed[x] = _narrow(x, inputs)
        image, peak = self._narrowed[x]
        scales = matrix.scales / np.float32(_PEAK)
        kernel = Matrix(matrix.values[..., None, None], scales[..., None, None])
        sums = op.convolution(image, as_constant(kernel), [1, 1], [0, 0], [0, 0], [1, 1])
        offsets = -_ZERO * matrix.values.sum(axis=1, keepdims=True, dtype=np.int32) * scales
        sums = op.add(sums, offsets.astype(np.float32).reshape(1, outputs, 1, 1))
        # For one token, OpenVINO transposes three axes far sooner than two or four.
        by_token = op.transpose(op.reshape(sums, [1, outputs, -1], False), [0, 2, 1])
        return op.multiply(op.reshape(by_token, [-1, outputs], False), peak)

    def look_up(self, rows: Node, matrix: Matrix) -> Node:
        return _rotate(DirectProducts().look_up(rows, matrix), matrix.values.shape[1])


def _rotate(x: Node, width: int) -> Node:
    count = width // _BLOCK
    blocks = op.matmul(op.reshape(x, [-1, count, _BLOCK], False), _HADAMARD, False, True)
    return op.reshape(op.matmul(_hartley(count), blocks, False, False), [-1, width], False)


@cache
def _hartley(size: int) -> NDArray[np.float32]:
    angles = 2 * np.pi / size * np.outer(range(size), range(size))
    matrix: NDArray[np.float64] = (np.cos(angles) + np.sin(angles)) / np.sqrt(size)
    return matrix.astype(np.float32)


def _narrow(x: Node, width: int) -> tuple[Node, Node]:
    """Bytes, as an image with a pixel for each token, and each token's largest magnitude."""
    x = _rotate(x, width)
    peak = op.reduce_max(op.abs(x), [1], True)
    # A token of zeros becomes arbitrary bytes here, and zeros again when its peak multiplies them.
    shifted = op.add(op.divide(x, peak), np.float32(_ZERO / _PEAK))
    zero, top = np.float32(0), np.float32(255)
    narrowed = op.fake_quantize(shifted, zero, top / np.float32(_PEAK), zero, top, 256)
    return op.transpose(op.reshape(narrowed, [1, 1, -1, width], False), [0, 3, 1, 2]), peak


@cache
def _openvino_narrows_activations() -> bool:
    """No property tells. But where it does, asking for it changes a product."""
    random = np.random.default_rng(0)
    matrix = Matrix(
        random.integers(-_PEAK, _PEAK, (256, 256), np.int8), random.random((256, 1), np.float32)
    )
    x = op.parameter([-1, 256], ov.Type.f32)
    graph = ov.Model([DirectProducts().multiply(x, matrix)], [x])
    activations = random.standard_normal((4, 256), np.float32)

    def product(group: int) -> NDArray[np.float32]:
        properties = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": group}
        result: NDArray[np.float32] = ov.compile_model(graph, "CPU", properties)(activations)[0]
        return result

    return bool(np.abs(product(64) - product(0)).max() > 0.1)
