"""The vision transformer in 8-bit integers, on ONNX Runtime. Nothing here imports torch.

Weights have a scale for each output channel, and activations one for each token, taken as the
token passes. So no calibration data is needed, an image's features do not depend on its batch,
and DINOv2's few tokens with huge values do not round the others to zero.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from labelclean.arrays import Floats, Pixels
from labelclean.probe.backbones import Backbone
from labelclean.probe.transformer_weights import load_transformer
from labelclean.probe.vit import HEAD_WIDTH, NORM_EPSILON, Layer
from labelclean.runtime.observer import Observer
from labelclean.runtime.onnx_graph import CONTRIB, ELEMENT_TYPES, Graph
from labelclean.runtime.parallel import compute_threads, stream

_GELU_MINIMUM = -0.17
_GELU_ZERO_POINT = 32  # GELU is never far below zero, so most levels go to the positive side
_TINY = 1e-20  # keeps the scale of an all-zero row positive
_MOST_WORKERS = 32  # each holds a batch's activations; further cores join a shared pool


class Int8Engine:
    """One session, which each worker thread runs on a core of its own."""

    on_cpu = True

    def __init__(self, backbone: Backbone, observer: Observer, blocks: Sequence[int] = ()) -> None:
        graph = Graph()
        self._network = load_transformer(backbone, _GraphOperators(graph), blocks, observer)
        self._positions = lru_cache(16)(self._network.positions)
        patches = graph.node("Cast", graph.input("patches", "int8"), to=ELEMENT_TYPES["float32"])
        output = self._network(patches, graph.input("positions", "float32"))
        self._workers = min(compute_threads(), _MOST_WORKERS)
        self._session = graph.into_session(output, compute_threads() - self._workers + 1)

    def __str__(self) -> str:
        return "cpu, int8"

    def __call__(self, pixels: Pixels) -> Floats:
        inputs = {
            "patches": self._network.patches(pixels),
            "positions": self._positions(*pixels.shape[1:3]),
        }
        return np.asarray(self._session.run(None, inputs)[0])

    def map[Job, Result](
        self, work: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[Result]:
        return stream(work, jobs, self._workers)


def quantise_weights(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Return (outputs, inputs) integers, and each output's scale.

    Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits, and saturates. That
    cannot happen while neighbours' weights sum to 128 at most, which costs less than a whole bit.
    """
    with np.errstate(invalid="ignore"):  # weights that are not finite show in the features
        pairs = weight[:, ::2] + weight[:, 1::2]
        scales = np.maximum(np.abs(weight).max(axis=1), np.abs(pairs).max(axis=1)) / 127 + _TINY
        return np.rint(weight / scales[:, None]).astype(np.int8), scales


class _GraphOperators:
    """Records each operator in a graph."""

    def __init__(self, graph: Graph) -> None:
        self._node = graph.node

    def linear(self, weight: Floats, bias: Floats, quantise: bool = True) -> Layer[str]:
        if not quantise:
            return lambda tokens: self._node("Add", self._node("MatMul", tokens, weight.T), bias)
        product = self._integer_product(weight, bias, zero_point=128, least_peak=_TINY)
        return lambda tokens: product(tokens, self._node("Abs", tokens))

    def after_gelu(self, weight: Floats, bias: Floats) -> Layer[str]:
        least_peak = -_GELU_MINIMUM * (255 - _GELU_ZERO_POINT) / _GELU_ZERO_POINT
        product = self._integer_product(weight, bias, _GELU_ZERO_POINT, least_peak)

        def layer(tokens: str) -> str:
            activated = self._node("Gelu", tokens, domain=CONTRIB)
            return product(activated, activated)

        return layer

    def _integer_product(
        self, weight: Floats, bias: Floats, zero_point: int, least_peak: float
    ) -> Callable[[str, str], str]:
        """Return a linear layer that scales each token so that its peak magnitude is level 255."""
        node, (integers, weight_scales) = self._node, quantise_weights(weight)
        zero, step = np.uint8(zero_point), np.float32(1 / (255 - zero_point))

        def product(tokens: str, magnitudes: str) -> str:
            peaks = node("Max", node("ReduceMax", magnitudes, [-1]), np.float32(least_peak))
            scales = node("Reshape", node("Mul", peaks, step), [-1])
            zeros = node("Expand", zero, node("Shape", scales))
            rows = node("Reshape", tokens, [-1, integers.shape[1]])
            levels = node("QuantizeLinear", rows, scales, zeros, axis=0)
            levels = node("Reshape", levels, node("Shape", tokens))
            operands = (levels, integers.T, step, weight_scales, zero)
            sums = node("MatMulIntegerToFloat", *operands, domain=CONTRIB)
            return node("Add", node("Mul", sums, peaks), bias)

        return product

    def layer_norm(self, weight: Floats, bias: Floats) -> Layer[str]:
        return lambda tokens: self._node(
            "LayerNormalization", tokens, weight, bias, epsilon=NORM_EPSILON
        )

    def prepend(self, token: Floats) -> Layer[str]:
        def layer(tokens: str) -> str:
            shape = self._node("Concat", self._node("Shape", tokens, end=1), [1, 1], axis=0)
            return self._node("Concat", self._node("Expand", token, shape), tokens, axis=1)

        return layer

    def attention(self, query_key_value: str, width: int, kept: int | None) -> str:
        query, key, value = (
            self._node("Slice", query_key_value, [n * width], [(n + 1) * width], [2])
            for n in range(3)
        )
        query = self.between(query, 0, kept) if kept else query
        heads = width // HEAD_WIDTH
        return self._node(
            "MultiHeadAttention", query, key, value, domain=CONTRIB, num_heads=heads, scale=1.0
        )

    def add(self, fresh: str, other: str) -> str:
        return self._node("Add", fresh, other)

    def between(self, tokens: str, start: int, stop: int | None) -> str:
        return self._node("Slice", tokens, [start], [stop or np.iinfo(np.int64).max], [1])

    def mean(self, tokens: str) -> str:
        # ReduceMean would add in another order for a batch of one.
        sums = self._node("CumSum", tokens, 1, reverse=1)
        length = self._node("Shape", tokens, start=1, end=2)
        count = self._node("Cast", length, to=ELEMENT_TYPES["float32"])
        return self._node("Div", self.between(sums, 0, 1), count)

    def side_by_side(self, parts: Sequence[str]) -> str:
        return self._node("Concat", *parts, axis=2)
