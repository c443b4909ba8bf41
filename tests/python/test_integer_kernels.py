"""Fast mode's integer chains and integer products, against NumPy."""

import numpy as np
import pytest

import narrowcast
from narrowcast import GraphBuilder
from support import codes


def run(g, **feeds):
    return narrowcast.InferenceSession(g.build(), threads=2).run(None, feeds)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.int64])
def test_each_step_of_a_chain_wraps_into_its_type(dtype):
    a, column, row = codes(dtype, 301, 67), codes(dtype, 301, 1), codes(dtype, 67)
    g = GraphBuilder()
    x = g.op("Transpose", g.input("x", dtype, [67, "n"]))
    product = g.op("Max", x * column + row, x) - 7
    g.output("y", g.op("Cast", product / 4 + g.op("Mod", product, dtype(8)), to=np.int64) * 3)
    wrapped = np.maximum(a * column + row, a) - dtype(7)
    quarter = (wrapped - np.fmod(wrapped, dtype(4))) // dtype(4)
    expected = (quarter + wrapped % dtype(8)).astype(np.int64) * 3
    np.testing.assert_array_equal(run(g, x=a.T)[0], expected, strict=True)


@pytest.mark.parametrize("through", [np.int32, np.int64])
def test_floats_saturate_on_their_way_into_a_chain(through):
    g = GraphBuilder()
    whole = g.op("Cast", g.input("x", "float32", ["n"]), to=np.int32)
    g.output("y", g.op("Cast", whole, to=through) - 0)
    (y,) = run(g, x=np.array([-1.9, 1.9, np.nan, 2**31, -np.inf], np.float32))
    assert y.tolist() == [-1, 1, 0, 2**31 - 1, -(2**31)]


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("zeros", [None, (), (37,)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("rows", [(5, 33, 130), (64,), (0, 8), (3, 0)])
def test_matmul_integer_with_any_matrix_and_zero_points(rows, dtype, zeros, constant):
    feeds = {"a": codes(np.uint8, *rows), "b": codes(dtype, rows[-1], 37)}
    zero_b = None if zeros is None else np.asarray(codes(dtype, *zeros))
    expected = (feeds["a"] - np.int32(9)) @ (feeds["b"] - np.int32(0 if zeros is None else zero_b))
    g = GraphBuilder()
    a = g.input("a", "uint8", rows)
    b = feeds.pop("b") if constant else g.input("b", dtype, [None, 37])
    g.output("y", g.op("MatMulInteger", a, b, np.uint8(9), zero_b))
    np.testing.assert_array_equal(run(g, **feeds)[0], expected, strict=True)
