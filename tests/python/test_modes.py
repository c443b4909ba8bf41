"""Where each mode rounds."""

import ml_dtypes
import numpy as np
import pytest

from support import MODES, assert_close, build, normal, run


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_strict_rounds_after_each_node(dtype):
    x = normal(500).astype(dtype)
    model = build("a = Mul(x, x) b = Add(a, x) y = Sub(b, a)", {"x": x})
    assert_close(run(model, {"x": x}, "strict"), [(x * x + x) - x * x], tolerance=0)


@pytest.mark.parametrize(
    ("call", "formula"),
    [
        ("ReduceMean<axes=[1]>(x)", lambda x: x.mean(1, keepdims=True)),
        ("ReduceL2<axes=[1]>(x)", lambda x: np.linalg.norm(x, axis=1, keepdims=True)),
        ("Gemm<transB=1, alpha=0.0009765625>(x, x)", lambda x: x @ x.T / 1024),
        ("Mean(x, x, x, x)", lambda x: x),
    ],
)
def test_strict_rounds_only_once_inside_a_node(call, formula):
    # Every sum along the way is beyond fp16, and exact in fp32.
    x = (np.arange(128).reshape(2, 64) % 7 * 256).astype(np.float16)
    x[0, 0] = 0 if "Gemm" in call else 32768
    expected = formula(x.astype(np.float64)).astype(np.float16)
    assert_close(run(build(f"y = {call}", {"x": x}), {"x": x}, "strict"), [expected], tolerance=0)


def test_overflow_is_infinite_in_strict_mode_and_absent_in_precise():
    feeds = {"x": np.array([300, 2], np.float16)}
    model = build("a = Mul(x, x) y = Div(a, x)", feeds)
    assert run(model, feeds, "strict")[0].tolist() == [np.inf, 2]
    assert run(model, feeds, "precise")[0].tolist() == [300, 2]


def test_precise_computes_in_float64_and_ignores_casts():
    x = normal(50)
    model = build("h = Cast<to=10>(x) f = Cast<to=1>(h) e = Exp(f) y = Mul(e, x)", {"x": x})
    wide = x.astype(np.float64)
    assert_close(run(model, {"x": x}, "precise"), [np.exp(wide) * wide], "precise", 1e-14)


@pytest.mark.parametrize("mode", MODES)
def test_quantisation_always_rounds(mode):
    x = np.array([0.25, 0.75, 1.3, -1, 999], np.float32)
    model = build("q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)", {"x": x}, s=0.5)
    assert run(model, {"x": x}, mode)[0].tolist() == [0, 1, 1.5, 0, 127.5]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("inputs", ["float[10] x", "float[n] x"])
def test_index_arithmetic_keeps_its_declared_type(inputs, mode):
    body = """n = Shape(x) f = Cast<to=1>(n) m = Mul(f, share) d = Floor(m) end = Cast<to=7>(d)
        y = Slice(x, start, end)"""
    model = build(body, inputs, share=0.7, start=[0])
    assert run(model, {"x": normal(10)}, mode)[0].shape == (7,)


@pytest.mark.parametrize("mode", MODES)
def test_a_power_of_one_half_is_not_quite_a_square_root(mode):
    x = np.array([-np.inf, -4, 0, 4, np.inf], np.float32)
    got = run(build("y = Pow(x, half)", {"x": x}, half=0.5), {"x": x}, mode)[0]
    np.testing.assert_array_equal(got, [np.inf, np.nan, 0, 2, np.inf])
