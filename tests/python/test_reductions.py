"""The builder's reduction and layouts against NumPy, and ONNX's reductions against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from ml_dtypes import bfloat16

import narrowcast
from support import MODES, assert_agrees, build, codes, normal

P, EPS = 2.5, 3.0
AXES = (0, 2)


def powers(x):
    return (np.abs(x) ** P).sum(AXES, keepdims=True)


FORMULAS = {
    "sum": lambda x: x.sum(AXES, keepdims=True),
    "mul": lambda x: x.prod(AXES, keepdims=True),
    "mean": lambda x: x.mean(AXES, keepdims=True),
    "max": lambda x: x.max(AXES, keepdims=True),
    "min": lambda x: x.min(AXES, keepdims=True),
    "norm_lp_max": lambda x: np.maximum(powers(x), EPS) ** (1 / P),
    "norm_lp_sum": lambda x: (powers(x) + EPS) ** (1 / P),
    "norm_lp_power_p_max": lambda x: np.maximum(powers(x), EPS),
    "norm_lp_power_p_sum": lambda x: powers(x) + EPS,
}


def model_of(x, make):
    graph = narrowcast.GraphBuilder()
    graph.output("y", make(graph, graph.input("x", x.dtype, x.shape)))
    return graph.build()


def run(x, make, mode="fast"):
    return narrowcast.InferenceSession(model_of(x, make), mode=mode).run(None, {"x": x})[0]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("algorithm", FORMULAS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
def test_floats(algorithm, dtype, mode):
    x = normal(2, 33, 3).astype(dtype)
    got = run(x, lambda g, v: g.reduction(v, (0, -1), algorithm, p=P, eps=EPS), mode)
    np.testing.assert_allclose(got, FORMULAS[algorithm](x.astype(np.float64)), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("algorithm", ["sum", "mul", "mean", "max", "min"])
@pytest.mark.parametrize("source", [np.int8, np.uint8, np.int32])
@pytest.mark.parametrize("destination", [np.int8, np.uint8, np.int32])
def test_integers_are_exact_and_saturate(algorithm, source, destination, mode):
    x = codes(source, 2, 50, 2)
    x[:, :25] %= 4
    got = run(x, lambda g, v: g.reduction(v, AXES, algorithm, dtype=destination), mode)
    limits = np.iinfo(destination)
    expected = np.clip(np.rint(FORMULAS[algorithm](x.astype(np.float64))), limits.min, limits.max)
    np.testing.assert_array_equal(got, expected.astype(destination), strict=True)


def test_post_ops_come_before_the_one_rounding(tmp_path):
    x, shift = normal(4, 20, 9).astype(np.float16), normal(20, 1)

    def make(graph, value):
        return graph.round_to(graph.op("Relu", graph.reduction(value, AXES) * 9 + shift), "uint8")

    expected = np.rint(np.maximum(FORMULAS["sum"](x.astype(np.float64)) * 9 + shift, 0))
    np.testing.assert_array_equal(run(x, make), expected)
    model_of(x, make).save(tmp_path / "m.onnx")
    (saved,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x})
    np.testing.assert_array_equal(saved, expected)


def blocked(x, a, b):
    """[a][b][rest][inner a][inner b]"""
    x = np.pad(x, [(0, -x.shape[0] % a), (0, -x.shape[1] % b), (0, 0)])
    return x.reshape(-1, a, x.shape[1] // b, b, x.shape[2]).transpose(0, 2, 4, 1, 3)


@pytest.mark.parametrize(
    ("tag", "store"),
    [
        ("axb", lambda x: x.transpose(0, 2, 1)),
        ("nCw8c", lambda x: blocked(x, 1, 8)[:, :, :, 0]),
        ("bac", lambda x: x.transpose(1, 0, 2)),
        ("aBx8b", lambda x: blocked(x, 1, 8)[:, :, :, 0]),
        ("ABx4a16b", lambda x: blocked(x, 4, 16)),
    ],
)
def test_layouts(tag, store):
    x = normal(6, 19, 5)
    np.testing.assert_array_equal(run(x, lambda g, v: g.to_layout(v, tag)), store(x), strict=True)
    got = run(
        store(x).ravel(), lambda g, v: g.reduction(g.from_layout(v, tag, x.shape), AXES, "max")
    )
    np.testing.assert_array_equal(got, FORMULAS["max"](x))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda g, v: g.reduction(v, [2]), "axis 2"),
        (lambda g, v: g.reduction(v, [0], "median"), "no algorithm 'median'"),
        (lambda g, v: g.reduction(v, [0], "norm_lp_sum", p=0.5), "p of at least 1"),
        (lambda g, v: g.reduction(v, [0], dtype="int64"), "cannot be int64"),
        (lambda g, v: g.to_layout(v, "abc"), "does not fit"),
    ],
)
def test_bad_arguments_are_named(make, cause):
    with pytest.raises(narrowcast.Error, match=cause):
        model_of(normal(2, 3), make)


@pytest.mark.parametrize("op", ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare"])
@pytest.mark.parametrize("axes", [[1], [0, 2], [-1]])
@pytest.mark.parametrize("operand", [(), (1,), (7, 1, 1)])
def test_onnx_reductions_with_work_around_them(op, axes, operand):
    """The shapes are dynamic, so the operand after the reduction may prove the larger."""
    body = f"t = Transpose(x) r = Reduce{op}<keepdims=0>(t, axes) s = Mul(r, r) y = Sub(z, s)"
    sizes = {0: "", 1: "[d]", 3: "[d, e, f]"}[len(operand)]
    model = build(body, f"float[a, b, c] x, float{sizes} z", opset=18, axes=axes)
    assert_agrees(model, {"x": normal(5, 4, 3), "z": normal(*operand)})


def test_an_int32_sum_wraps():
    x = np.full((3, 100), 2**31 - 1, np.int32)
    model = build("y = ReduceSum(x, axes)", {"x": x}, axes=[1])
    (got,) = narrowcast.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_array_equal(got, x.sum(1, np.int32, keepdims=True))


@pytest.mark.parametrize("p", [1, 2, 3])
def test_global_lp_pool(p):
    feeds = {"x": normal(2, 3, 5, 4)}
    assert_agrees(build(f"y = GlobalLpPool<p={p}>(x)", feeds), feeds)


@pytest.mark.parametrize("mode", MODES)
def test_results_that_fit_are_not_lost_on_the_way(mode):
    x = np.int32([30000, 40000])
    model = build("y = ReduceL2(x)", {"x": x}).SerializeToString()
    assert narrowcast.InferenceSession(model, mode=mode).run(None, {"x": x})[0] == 50000
    got = run(np.float32([30, 30]), lambda g, v: g.reduction(v, 0, "norm_lp_sum", p=40), mode)
    np.testing.assert_allclose(got, 30 * 2 ** (1 / 40), rtol=1e-6)
    got = run(np.array([0.5 + 1e-12, 2.5]), lambda g, v: g.round_to(v, "int8"), mode)
    assert got.tolist() == [1, 2]
