"""The definition of error, checked on a model that returns whatever it is told to."""

import numpy as np
import pytest

import narrowcast
from support import build, mlp, mlp_samples, normal, relative_error

INF, NAN = np.inf, np.nan


def verdict(references, results, dtype=np.float32, **options):
    samples = [
        {"a": np.array(a, dtype), "b": np.array(b, dtype)}
        for a, b in zip(references, results, strict=True)
    ]
    kind = "float" if dtype is np.float32 else np.dtype(dtype).name
    original, narrowed = (
        build(f"y = Identity({name})", f"{kind}[n] a, {kind}[m] b").SerializeToString()
        for name in "ab"
    )
    return narrowcast.verify(original, narrowed, samples, **options)


@pytest.mark.parametrize(
    ("references", "results", "error"),
    [
        pytest.param([[3, 4]], [[3, 5]], 0.2, id="ratio of norms"),
        pytest.param([[3], [4]], [[4], [4]], 0.2, id="over all samples"),
        pytest.param([[3, 4, INF, NAN]], [[3, 5, INF, NAN]], 0.2, id="matching specials"),
        pytest.param([[3, INF]], [[3, -INF]], INF, id="other infinity"),
        pytest.param([[3, 4]], [[3, NAN]], INF, id="new nan"),
        pytest.param([[3, NAN]], [[3, 4]], INF, id="lost nan"),
        pytest.param([[3, 4]], [[3, 4, 0]], INF, id="wrong shape"),
        pytest.param([[0, 0, 0, 0]], [[0, 0, 0, 1]], 0.5, id="rms against zeros"),
    ],
)
def test_error_of_floats(references, results, error):
    assert verdict(references, results).error == pytest.approx(error)


@pytest.mark.parametrize("dtype", [np.int64, np.bool_])
def test_error_of_integers_is_the_share_that_differs(dtype):
    assert verdict([[1, 0, 1, 0]], [[1, 0, 1, 99]], dtype).error == 0.25


@pytest.mark.parametrize("length", [999, 1000])
def test_long_rows_are_also_measured_without_their_mean(length):
    a = (normal(length) + 100).astype(np.float64)
    b = (a + normal(length, scale=0.1, seed=1)).astype(np.float32).astype(np.float64)
    centred = relative_error(b - b.mean(), a - a.mean())
    expected = centred if length >= 1000 else relative_error(b, a)
    assert verdict([a], [b]).error == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("budget", "within"), [("21%", True), (0.21, True), ("19%", False)])
def test_budget(budget, within):
    assert verdict([[3, 4]], [[3, 5]], budget=budget).within_budget is within


def test_the_worst_output_and_the_worst_mode_count():
    feeds = {"x": np.array([300, 2], np.float16)}
    model = build("a = Mul(x, x) y = Div(a, x) z = Neg(x)", feeds, "z, y")
    result = narrowcast.verify(model.SerializeToString(), samples=feeds)
    assert result.output_errors == {"z": 0, "y": INF}
    assert (result.error, result.strict_error, result.within_budget) == (INF, INF, False)


def test_an_fp32_model_is_close_to_its_own_reference():
    result = narrowcast.verify(mlp().SerializeToString(), samples=mlp_samples(5))
    assert 0 < result.error < 1e-6
    assert result.samples == 5
