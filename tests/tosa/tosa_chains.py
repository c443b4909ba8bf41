"""Random chains of fixed-point operators, with NumPy's results by the specification's formulas."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tosa_graph import DOUBLE_ROUND, NUMBER, PROPAGATE, SINGLE_ROUND, TYPES, Graph, Tensor, encode

Array = NDArray[Any]


class Chain:
    """A graph that grows by one operator at a time, beside the value that it gives."""

    def __init__(self, random: np.random.Generator, kind: str, shape: list[int]) -> None:
        self.random = random
        self.graph = Graph()
        self.value = self.codes(kind, shape)
        self.tensor = self.graph.input(kind, self.value)

    def codes(self, kind: str, shape: list[int]) -> Array:
        limit = {"i4": 7, "i8": 127, "i16": 32767, "i32": 2**24}[kind]
        return self.random.integers(-limit - (kind != "i4"), limit + 1, shape)

    def sizes(self, low: int, high: int, count: int) -> list[int]:
        return [int(size) for size in self.random.integers(low, high + 1, count)]

    def zero_point(self, kind: str, often: float = 0.8) -> tuple[Tensor, int]:
        value = int(self.codes("i8", [])) if kind == "i8" and self.random.random() < often else 0
        return self.graph.constant(kind, [value]), value

    def then(self, op: str, value: Array, to: str, others: list[Tensor], *attributes: Any) -> None:
        operands = [self.tensor, *others]
        self.tensor = self.graph.add(op, operands, *attributes, to=to, shape=value.shape)
        self.value = value

    def convolve(self, op: str) -> None:
        axes, channels = self.value.ndim - 2, self.value.shape[-1]
        kernel, dilation = self.sizes(1, 3, axes), self.sizes(1, 2, axes)
        stride, pad = self.sizes(1, 2, axes), self.sizes(0, 2, 2 * axes)
        depthwise, transposed = op == "DEPTHWISE_CONV2D", op == "TRANSPOSE_CONV2D"
        filters = int(self.random.choice([1, 1, 2] if depthwise else [1, 5, 16, 70]))
        kind = "i4" if self.random.random() < 0.2 else "i8"
        shape = [*kernel, channels, filters] if depthwise else [filters, *kernel, channels]
        weights = self.codes(kind, shape) // int(self.random.choice([1, 2]))
        (input_zp, x_zero), (weight_zp, w_zero) = self.zero_point("i8"), self.zero_point(kind, 0.3)
        x, w = self.value - x_zero, weights - w_zero
        if transposed:
            pad = [int(self.random.integers(1 - taps, 3)) for taps in kernel for _ in "ab"]
            sums, attributes = _transposed(x, w, stride, pad), [pad, stride]
        else:
            for axis in range(axes):
                room = x.shape[axis + 1] + pad[2 * axis] - (kernel[axis] - 1) * dilation[axis] - 1
                pad[2 * axis + 1] += max(-room, 0)
                pad[2 * axis + 1] += -(room + pad[2 * axis + 1]) % stride[axis]
            sums, attributes = (
                _convolved(x, w, stride, dilation, pad, depthwise),
                [pad, stride, dilation],
            )
        bias = self.codes("i16", [sums.shape[-1] if self.random.random() < 0.8 else 1])
        constants = [self.graph.constant(kind, weights), self.graph.constant("i32", bias)]
        self.then(
            op,
            sums + bias,
            "i32",
            [*constants, input_zp, weight_zp],
            *attributes,
            False,
            NUMBER["i32"],
        )

    def multiply(self) -> None:
        batch, _, depth = self.value.shape
        right = self.codes("i8", [batch, depth, *self.sizes(1, 70, 1)])
        make = self.graph.constant if self.random.random() < 0.5 else self.graph.input
        (left_zp, a_zero), (right_zp, b_zero) = self.zero_point("i8"), self.zero_point("i8", 0.5)
        product = (self.value - a_zero) @ (right - b_zero)
        self.then("MATMUL", product, "i32", [make("i8", right), left_zp, right_zp])

    def rescale(self, to: str) -> None:
        kind = self.tensor.type
        scale32, per_channel, double = (
            bool(flag) for flag in self.random.random(3) < (0.8, 0.5, 0.5)
        )
        double &= scale32
        narrow = "i32" not in (kind, to)
        from_unsigned, to_unsigned = (narrow and self.sizes(0, 3, 1) == [side] for side in (0, 1))
        to_unsigned &= not from_unsigned
        (input_zp, x_zero), (output_zp, y_zero) = self.zero_point(kind), self.zero_point(to)
        span = 2 ** (8 * np.dtype(TYPES[kind]).itemsize)
        x = self.value % span - x_zero % span if from_unsigned else self.value - x_zero
        count = x.shape[-1] if per_channel else 1
        bits = 31 if scale32 else 15
        multiplier = self.random.integers(2 ** (bits - 1), 2**bits, count)
        # Round multipliers make ties, where the two kinds of rounding differ.
        multiplier[self.random.random(count) < 0.3] = 2 ** (bits - 1)
        reach = int(np.abs(x).max()).bit_length()
        shift = np.maximum(
            bits + reach - int(to[1:]) + self.random.integers(-1, 6, count),
            max(reach + 2 - 31 + bits, 2),
        )
        half = (1 << (shift - 1)) + np.where(x >= 0, 1, -1) * (shift > 31) * double * 2**30
        limits = np.iinfo(TYPES[to])
        y = (x * multiplier + half) >> shift
        if to_unsigned:
            y = np.clip(y + y_zero % 256, 0, 2 * limits.max + 1).astype(TYPES[to]).astype(np.int64)
        else:
            y = np.clip(y + y_zero, limits.min, limits.max)
        factors = [
            self.graph.constant("i32" if scale32 else "i16", multiplier),
            self.graph.constant("i8", shift),
        ]
        rounding = DOUBLE_ROUND if double else SINGLE_ROUND
        self.then(
            "RESCALE",
            y,
            to,
            [*factors, input_zp, output_zp],
            scale32,
            rounding,
            per_channel,
            from_unsigned,
            to_unsigned,
        )

    def clamp(self) -> None:
        kind = self.tensor.type
        low, high = sorted(self.codes(kind, [2]))
        self.then(
            "CLAMP",
            np.clip(self.value, low, high),
            kind,
            [],
            encode(kind, low),
            encode(kind, high),
            PROPAGATE,
        )

    def max_pool(self) -> None:
        padded = np.pad(self.value, [(0, 0), (1, 0), (0, 0), (0, 0)], constant_values=-128)
        self.then(
            "MAX_POOL2D",
            np.maximum(padded[:, 1:], padded[:, :-1]),
            "i8",
            [],
            [2, 1],
            [1, 1],
            [1, 0, 0, 0],
            PROPAGATE,
        )


def _convolved(
    x: Array, w: Array, stride: list[int], dilation: list[int], pad: list[int], depthwise: bool
) -> Array:
    x = np.pad(x, [(0, 0), *zip(pad[::2], pad[1::2], strict=True), (0, 0)])
    kernel = w.shape[:2] if depthwise else w.shape[1:-1]
    sums: Any = 0
    for tap in np.ndindex(*kernel):
        spans = zip(tap, kernel, stride, dilation, x.shape[1:], strict=False)
        window = x[:, *(slice(t * d, size - (k - 1 - t) * d, s) for t, k, s, d, size in spans)]
        if depthwise:
            sums += (window[..., None] * w[tap]).reshape(*window.shape[:-1], -1)
        else:
            sums += window @ w[:, *tap].T
    return np.asarray(sums)


def _transposed(x: Array, w: Array, stride: list[int], pad: list[int]) -> Array:
    rows, columns = ((size - 1) * step + 1 for size, step in zip(x.shape[1:3], stride, strict=True))
    margin = 2
    sums = np.zeros([len(x), rows + w.shape[1] - 1, columns + w.shape[2] - 1, len(w)], np.int64)
    for ky, kx in np.ndindex(*w.shape[1:3]):
        sums[:, ky : ky + rows : stride[0], kx : kx + columns : stride[1]] += x @ w[:, ky, kx].T
    top, bottom, left, right = (margin - size for size in pad)
    sums = np.pad(sums, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
    return sums[:, top : sums.shape[1] - bottom, left : sums.shape[2] - right]


CHAINS = ("CONV2D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "CONV3D", "MATMUL", "RESCALE")


def random_chain(op: str, seed: int) -> tuple[Graph, list[Array]]:
    """Two int8 products, each with some of RESCALE, CLAMP and MAX_POOL2D after it."""
    random = np.random.default_rng([CHAINS.index(op), seed])
    rank = {"CONV3D": 5, "MATMUL": 3}.get(op, 4)
    batch, channels = int(random.integers(1, 3)), int(random.choice([1, 3, 8, 37]))
    kind = str(random.choice(["i8", "i16", "i32"])) if op == "RESCALE" else "i8"
    built = Chain(
        random, kind, [batch, *(int(size) for size in random.integers(5, 8, rank - 2)), channels]
    )
    results = []
    for is_last in (False, True):
        if op == "MATMUL":
            built.multiply()
        elif op != "RESCALE":
            built.convolve(op)
        if is_last and op != "RESCALE" and random.random() < 0.2:
            break
        built.rescale(
            str(random.choice(["i8", "i16", "i32"])) if is_last or op == "RESCALE" else "i8"
        )
        if built.tensor.type != "i32" and random.random() < 0.6:
            built.clamp()
        if built.tensor.type == "i8" and rank == 4 and random.random() < 0.3:
            built.max_pool()
        # A value that is read twice cannot be fused away.
        if not is_last and random.random() < 0.3:
            built.graph.output(built.tensor)
            results.append(built.value)
    return built.graph.output(built.tensor), [*results, built.value]
