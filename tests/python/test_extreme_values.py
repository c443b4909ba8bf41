"""Tails, bounds and odd encodings, against NumPy in float64."""

import numpy as np
import pytest

import narrowcast
from support import MODES, build, mlp_samples, normal, relative_error, run

TAILS = {
    "Softplus": lambda x: np.logaddexp(0, x),
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "Tanh": np.tanh,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("op", TAILS)
def test_small_results_keep_their_digits(op, mode):
    sizes = np.geomspace(1e-30, 80, 4000, dtype=np.float32)
    feeds = {"x": np.concatenate([-sizes, sizes])}
    (got,) = run(build(f"y = {op}(x)", feeds, opset=18), feeds, mode)
    tolerance = 1e-14 if mode == "precise" else 1e-6
    np.testing.assert_allclose(got, TAILS[op](feeds["x"].astype(float)), rtol=tolerance)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("op", ["Elu", "Celu", "Erf", "Tanh"])
def test_one_more_than_a_function_that_ends_at_minus_one_has_a_root(op, mode):
    feeds = {"x": np.linspace(-45, 0, 200_000, dtype=np.float32)}
    model = build(f"f = {op}(x) s = Add(f, one) y = Sqrt(s)", feeds, one=1.0)
    assert np.isfinite(run(model, feeds, mode)[0]).all()


def test_rows_near_the_largest_float_do_not_overflow_in_int8():
    model = build("y = MatMul(x, w)", "float[batch, 32] x", w=normal(32, 48, scale=0.1))
    narrowed = narrowcast.convert(model, mlp_samples(), to="int8")
    x = normal(4, 32) * np.float32([[1], [1e30], [1e36], [1e37]])
    (got,) = narrowcast.InferenceSession(narrowed).run(None, {"x": x})
    for row, expected in zip(got, x.astype(float) @ normal(32, 48, scale=0.1), strict=True):
        assert 1e-3 < relative_error(row, expected) < 0.02


class Foreign:
    """Another library's tensor."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("given", [np.asarray, np.asfortranarray, Foreign])
def test_any_byte_but_zero_is_true(given, mode):
    bytes_ = np.arange(256, dtype=np.uint8).reshape(16, 16) * (normal(16, 16) > 0)
    body = "y = Cast<to=1>(x) n = Not(x) e = Equal(x, yes)"
    model = build(body, "bool[16, 16] x", "y, n, e", yes=True)
    got = run(model, {"x": given(bytes_.view(bool))}, mode)
    np.testing.assert_array_equal(np.float32(got), [bytes_ > 0, bytes_ == 0, bytes_ > 0])
