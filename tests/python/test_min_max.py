"""The min/max 8-bit operators, bit for bit against their formulas in NumPy."""

import numpy as np
import onnx
import pytest

import narrowcast
from narrowcast import GraphBuilder
from support import MODES, codes, normal, peer

F32, F64 = np.float32, np.float64
FORMS = [(mode, dtype) for mode in ("MIN_FIRST", "MIN_COMBINED") for dtype in (np.uint8, np.int8)]
# Symmetric, one-sided, tiny, huge, and far from zero.
RANGES = [(-1, 1), (-0.37, 5.2), (0, 255), (-3, 0), (2, 3), (-9, -8.5), (-1e-9, 3e-9), (-1e9, 2e9)]


def away(x):
    fraction, whole = np.modf(x)
    return whole + np.sign(x) * (np.abs(fraction) >= 0.5)


def zero_code(lo, hi):
    return int(-away(F64(lo) * 255 / F64(hi - lo)))


def quantize_v2(x, a, b, mode="MIN_FIRST", dtype=np.uint8):
    lo = min(F32(0), a)
    hi = max(F32(0), b, lo + max(F32(1), abs(a), abs(b)) / F32(100))
    k = F32(255 / F64(hi - lo))
    lowest = F32(np.iinfo(dtype).min)
    if mode == "MIN_FIRST":
        return (np.clip(away(x * k) - away(lo * k), 0, 255) + lowest).astype(dtype), lo, hi
    steps = (np.clip(x, lo, hi) - lo) * k
    return (away(steps + lowest) if lowest else np.trunc(steps + F32(0.5))).astype(dtype), lo, hi


def quantized_matmul(a, b):
    left, right = (q.astype(np.int64) - zero_code(lo, hi) for q, lo, hi in (a, b))
    unit = ((a[2] - a[1]) / F32(255)) * ((b[2] - b[1]) / F32(255))
    return (left @ right).astype(np.int32), F32(-(2**31)) * unit, F32(2**31) * unit


def requantization_range(x):
    c, lo, hi = x
    low, high = (
        F32(F64(lo) + (F64(end) + 2**31) * F64(hi - lo) / (2**32 - 1)) for end in (c.min(), c.max())
    )
    return min(F32(0), low), high


def requantize(x, new_lo, new_hi):
    c, lo, hi = x
    factor = lowest = centre = 0
    if span := new_hi - new_lo:
        factor = int(255 * 65536 * F64(hi - lo) / F64(span))
        lowest = int(65536 * 255 * F64(new_lo) / F64(span))
        centre = int((lo + hi) / F32(2) * (F32(255) / span) * F32(65536))
    fixed = ((c.astype(np.int64) * factor) >> 32) + centre - lowest + 32768
    return np.clip(fixed >> 16, 0, 255).astype(np.uint8), new_lo, new_hi


def dequantize(x, mode="MIN_FIRST"):
    q, lo, hi = x
    step = F32(F64(hi - lo) / 255)
    base = away(lo / step) * step if mode == "MIN_FIRST" and hi != lo else lo
    return base + (q.astype(F32) - F32(np.iinfo(q.dtype).min)) * step


def quantized_relu(x):
    q, lo, hi = x
    return np.maximum(q, np.uint8(np.clip(zero_code(lo, hi), 0, 255))), lo, hi


def model_of(make, arrays, constants=()):
    """What `make` builds from `arrays`, which are inputs unless their places are in `constants`."""
    g = GraphBuilder()
    feeds = {f"in{i}": np.asarray(x) for i, x in enumerate(arrays) if i not in constants}
    values = {name: g.input(name, x.dtype, x.shape) for name, x in feeds.items()}
    for i, result in enumerate(make(g, *(values.get(f"in{i}", x) for i, x in enumerate(arrays)))):
        g.output(f"out{i}", result)
    return g.build(), feeds


def assert_exact(make, arrays, expected, constants=()):
    """In precise mode only the codes are exact, as floats that no code needs are not rounded."""
    model, feeds = model_of(make, arrays, constants)
    results = {
        mode: narrowcast.InferenceSession(model, mode=mode).run(None, feeds) for mode in MODES
    }
    results["peer"] = peer(onnx.load_from_string(model.to_bytes())).run(None, feeds)
    for mode, outputs in results.items():
        for got, right in zip(outputs, map(np.asarray, expected), strict=True):
            if mode == "precise" and right.dtype == F32:
                np.testing.assert_allclose(got, right, rtol=0, atol=3e-7 * np.abs(right).max())
            else:
                np.testing.assert_array_equal(got, right, strict=True, err_msg=mode)


def with_ends(q, ends):
    return q, F32(ends[0]), F32(ends[1])


@pytest.mark.parametrize(("mode", "dtype"), FORMS)
@pytest.mark.parametrize("ends", [*RANGES, (0, 0), (4, 4)])
def test_quantize_v2_rounds_ties_and_their_neighbours(mode, dtype, ends):
    a, b = map(F32, ends)
    _, lo, hi = quantize_v2(a, a, b)
    halves = np.arange(-600, 600) / 2 * F64(hi - lo) / 255
    ties = np.concatenate([halves, lo + halves]).astype(F32)
    x = np.concatenate([ties, *(np.nextafter(ties, F32(end)) for end in (-np.inf, np.inf))])
    x[:2] = -np.inf, np.inf
    expected = quantize_v2(x, a, b, mode, dtype)
    for constants in (), (1, 2):
        assert_exact(
            lambda g, *v: g.quantize_v2(*v, mode=mode, dtype=dtype), (x, a, b), expected, constants
        )


@pytest.mark.parametrize("ends_b", RANGES[:6])
@pytest.mark.parametrize("ends_a", [(-1, 1), (0, 6), (2, 3), (-9, -8.5)])
def test_quantized_matmul_does_not_clamp_its_zero_codes(ends_a, ends_b):
    a, b = with_ends(codes(np.uint8, 13, 301), ends_a), with_ends(codes(np.uint8, 301, 70), ends_b)
    for constants in (), (3,), (3, 4, 5):
        assert_exact(
            lambda g, *v: g.quantized_matmul(v[:3], v[3:]), a + b, quantized_matmul(a, b), constants
        )


def test_quantized_matmul_takes_sizes_that_vary():
    g = GraphBuilder()
    a, b = g.input("a", "uint8", ["n", "m", "k"]), g.input("b", "uint8", ["k", None])
    g.output("c", g.quantized_matmul((a, -1, 2), (b, [-3], [1])).codes)
    feeds = {"a": codes(np.uint8, 2, 3, 5), "b": codes(np.uint8, 5, 4)}
    c, _, _ = quantized_matmul(with_ends(feeds["a"], (-1, 2)), with_ends(feeds["b"], (-3, 1)))
    for mode in MODES:
        (got,) = narrowcast.InferenceSession(g.build(), mode=mode).run(None, feeds)
        np.testing.assert_array_equal(got, c, strict=True)


@pytest.mark.parametrize("ends", [(-7.3e4, 7.3e4), (-1, 1), (-2, 30), (5, 6)])
@pytest.mark.parametrize("shift", [0, 8, 17, 31, 32])
def test_requantize_over_the_range_in_use(ends, shift):
    x = with_ends((codes(np.int32, 37, 129).astype(np.int64) >> shift).astype(np.int32), ends)
    used = requantization_range(x)
    assert_exact(lambda g, *v: g.requantize(v, *g.requantization_range(v)), x, requantize(x, *used))


@pytest.mark.parametrize("ends", [(-1, 1), (0, 0.1), (-0.2, -0.1), (0, 0), (-3, -3)])
def test_requantize_over_a_given_range(ends):
    x = with_ends(codes(np.int32, 5000), (-2.5, 2.25))
    lo, hi = map(F32, ends)
    assert_exact(lambda g, *v: g.requantize(v[:3], *v[3:]), (*x, lo, hi), requantize(x, lo, hi))


@pytest.mark.parametrize(("mode", "dtype"), FORMS)
@pytest.mark.parametrize("ends", [*RANGES, (0, 0), (4, 4)])
def test_dequantize_rounds_its_product_before_the_sum(mode, dtype, ends):
    x = with_ends(np.arange(256).astype(dtype), ends)
    assert_exact(lambda g, *v: [g.dequantize(v, mode=mode)], x, [dequantize(x, mode)])


@pytest.mark.parametrize("ends", RANGES)
def test_quantized_relu(ends):
    x = with_ends(np.arange(256, dtype=np.uint8), ends)
    assert_exact(lambda g, *v: g.quantized_relu(v), x, quantized_relu(x))


def test_a_network_is_exact_from_end_to_end():
    layers = [
        (quantize_v2(w, w.min(), w.max()), normal(w.shape[1]))
        for w in (normal(90, 70) + F32(0.4), normal(70, 33), normal(33, 10))
    ]

    def network(g, x):
        q = g.quantize_v2(x)
        for weights, bias in layers:
            sums = g.quantized_matmul(q, weights)
            x = g.dequantize(g.requantize(sums, *g.requantization_range(sums))) + bias
            q = g.quantized_relu(g.quantize_v2(x))
        return x, *q

    images = normal(600, 90)
    q = quantize_v2(images, images.min(), images.max())
    for weights, bias in layers:
        sums = quantized_matmul(q, weights)
        x = dequantize(requantize(sums, *requantization_range(sums))) + bias
        q = quantized_relu(quantize_v2(x, x.min(), x.max()))
    assert_exact(network, [images], (x, *q))


BYTES, SUMS, REALS = np.ones((2, 2), np.uint8), np.ones(2, np.int32), np.ones(2, F32)
BAD_RANGES = [
    ("QuantizeV2", "min <= max", (2, 1), lambda g, *v: g.quantize_v2(REALS, *v)),
    ("QuantizeV2", "min <= max", (np.nan, 1), lambda g, *v: g.quantize_v2(REALS, *v)),
    ("Requantize", "min <= 0", (1, 2), lambda g, *v: g.requantize((SUMS, -1, 1), *v)),
    ("Requantize", "min <= max", (-1, -2), lambda g, *v: g.requantize((SUMS, -1, 1), *v)),
    ("MatMul", "min < max", (1, 1), lambda g, *v: g.quantized_matmul((BYTES, *v), (BYTES, 0, 1))),
    ("MatMul", "min < max", (1, 0), lambda g, *v: g.quantized_matmul((BYTES, 0, 1), (BYTES, *v))),
]


@pytest.mark.parametrize(("operator", "rule", "ends", "make"), BAD_RANGES)
def test_a_bad_range_is_refused_as_soon_as_it_is_known(operator, rule, ends, make):
    with pytest.raises(narrowcast.Error, match=f"{operator}: expected {rule}, but got"):
        make(GraphBuilder(), *ends)
    model, feeds = model_of(lambda g, *v: make(g, *v)[:1], [F32(end) for end in ends])
    for mode in MODES:
        for source in model, model.to_bytes():
            with pytest.raises(narrowcast.Error, match=f"{operator} expects {rule}"):
                narrowcast.InferenceSession(source, mode=mode).run(None, feeds)


def test_values_without_a_finite_range_are_refused():
    model, feeds = model_of(lambda g, x: g.quantize_v2(x), [np.array([1, np.inf], F32)])
    with pytest.raises(narrowcast.Error, match="QuantizeV2 expects a finite range"):
        narrowcast.InferenceSession(model).run(None, feeds)


MISTAKES = {
    "the input is int32; expected float32": lambda g: g.quantize_v2(SUMS),
    "codes cannot be int16": lambda g: g.quantize_v2(REALS, dtype=np.int16),
    "no mode 'SCALED'": lambda g: g.quantize_v2(REALS, mode="SCALED"),
    r"max has shape \[2\]; expected one number": lambda g: g.quantize_v2(REALS, 0, REALS),
    "min is float64; expected float32": lambda g: g.dequantize((BYTES, F64(0), 1)),
    "codes is int32; expected uint8 or int8": lambda g: g.dequantize((SUMS, 0, 1)),
    "codes is uint8; expected int32": lambda g: g.requantization_range((BYTES, 0, 1)),
    "b must be a matrix": lambda g: g.quantized_matmul((BYTES, 0, 1), (BYTES[0], 0, 1)),
    "another builder": lambda g: g.quantized_relu(GraphBuilder().quantize_v2(REALS)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_wrong_operand_is_named(message):
    with pytest.raises(narrowcast.Error, match=message):
        MISTAKES[message](GraphBuilder())
