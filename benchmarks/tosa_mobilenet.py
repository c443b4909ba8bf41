"""MobileNetV2's layers as a TOSA graph with random weights, in int8 or in fp32."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tosa_graph import DOUBLE_ROUND, NUMBER, PROPAGATE, Graph, Tensor, encode

# Expansion, channels, repeats and the first stride.
STAGES = [
    *((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)),
    *((6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)),
]
ZERO_POINT = -20


class Network:
    def __init__(self, kind: str) -> None:
        self.graph = Graph()
        self.kind = kind
        self.integer = kind == "i8"
        self.sums = "i32" if self.integer else kind
        self.random = np.random.default_rng(0)

    def zero(self, kind: str) -> Tensor:
        return self.graph.constant(kind, [ZERO_POINT if kind == "i8" else 0])

    def rescale(self, x: Tensor, scales: ArrayLike, to: str) -> Tensor:
        fractions, exponents = np.frexp(np.atleast_1d(scales))
        operands = [
            *(x, self.graph.constant("i32", fractions * 2**31)),
            *(self.graph.constant("i8", 31 - exponents), self.zero(x.type), self.zero(to)),
        ]
        per_channel = fractions.size > 1
        return self.graph.add(
            "RESCALE", operands, True, DOUBLE_ROUND, per_channel, False, False, to=to
        )

    def convolve(self, x: Tensor, channels: int | None, size: int = 1, stride: int = 1) -> Tensor:
        """Depthwise, without `channels`."""
        _, side, _, depth = x.shape
        shape = [channels, size, size, depth] if channels else [size, size, depth, 1]
        gain = 1.2 / math.sqrt(size * size * (depth if channels else 1))
        count = channels or depth
        step = 1 / 40  # Of the weights' codes.
        weights = np.clip(self.random.normal(size=shape), -127 * step, 127 * step)
        bias = self.random.normal(size=count)
        operands = [
            x,
            self.graph.constant(self.kind, weights / step if self.integer else weights * gain),
            self.graph.constant(self.sums, bias * (500 if self.integer else 0.1)),
            self.zero(self.kind),
            self.graph.constant(self.kind, [0]),
        ]
        pad = [(size - stride) // 2, size // 2] * 2
        y = self.graph.add(
            "CONV2D" if channels else "DEPTHWISE_CONV2D",
            operands,
            *(pad, [stride, stride], [1, 1], False, NUMBER[self.sums]),
            to=self.sums,
            shape=[1, side // stride, side // stride, count],
        )
        scales = gain * step * self.random.uniform(0.8, 1.2, count)
        return self.rescale(y, scales, "i8") if self.integer else y

    def relu6(self, x: Tensor) -> Tensor:
        low, high = (ZERO_POINT, 120) if self.integer else (0, 6)
        return self.graph.add(
            "CLAMP", [x], encode(self.kind, low), encode(self.kind, high), PROPAGATE
        )

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        if not self.integer:
            return self.graph.add("ADD", [a, b])
        wide = [self.rescale(a, 0.5 * 2**20, "i32"), self.rescale(b, 0.4 * 2**20, "i32")]
        return self.rescale(self.graph.add("ADD", wide), 1.7 * 2**-20, "i8")


def mobilenet(kind: str, side: int = 224) -> Graph:
    """`kind` is "i8" or "f32". At the default size it has 300 million multiply-adds."""
    net = Network(kind)
    image = net.random.uniform(-1, 1, [1, side, side, 3])
    x = net.graph.input(kind, image * 127 if net.integer else image)
    x = net.relu6(net.convolve(x, 32, 3, 2))
    for expansion, channels, repeats, first_stride in STAGES:
        for stride in [first_stride] + [1] * (repeats - 1):
            y = net.relu6(net.convolve(x, x.shape[3] * expansion)) if expansion > 1 else x
            y = net.convolve(net.relu6(net.convolve(y, None, 3, stride)), channels)
            x = net.add(x, y) if x.shape == y.shape else y
    x = net.relu6(net.convolve(x, 1280))
    x = net.graph.add(
        "AVG_POOL2D",
        [x, net.zero(kind), net.zero(kind)],
        *(x.shape[1:3], [1, 1], [0] * 4, NUMBER[net.sums]),
        shape=[1, 1, 1, 1280],
    )
    return net.graph.output(net.convolve(x, 1000))
