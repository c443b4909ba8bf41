"""The definition of error, checked on a model that returns whatever it is told to."""

import numpy as np
import pytest

import narrowcast
from support import build, convert, mlp, mlp_samples, normal, peer, relative_error, verdict

INF, NAN = np.inf, np.nan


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
    assert {name: output.error for name, output in result.outputs.items()} == {"z": 0, "y": INF}
    assert (result.error, result.strict_error, result.within_budget) == (INF, INF, False)


def test_an_fp32_model_is_close_to_its_own_reference():
    result = narrowcast.verify(mlp().SerializeToString(), samples=mlp_samples(5))
    assert 0 < result.error < 1e-6
    assert result.samples == 5


def test_details_are_those_that_numpy_finds():
    a = normal(6, 20, 5)
    b = a + normal(6, 20, 5, scale=0.2, seed=1)
    b[4] += normal(20, 5)
    b[..., 3] = 0
    found = verdict(a, b).outputs["y"]
    assert (found.worst_sample, found.worst_sample_label, found.worst_channel) == (4, "sample 4", 3)
    assert found.worst_sample_error == pytest.approx(relative_error(b[4], a[4]))
    assert found.worst_channel_error == pytest.approx(1)
    assert found.max_absolute_error == pytest.approx(np.abs(a - b).max())
    assert found.cosine == pytest.approx(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))
    agreement = np.mean(a.argmax(-1) == b.argmax(-1))
    assert found.top1_agreement == pytest.approx(agreement)
    assert verdict(a, b, metric="top1").error == pytest.approx(1 - agreement)


def test_a_dead_plane_shows_though_the_total_is_small():
    a = normal(3, 1, 4, 6, 6)
    a[:, :, 2] *= 0.005
    b = a.copy()
    b[:, :, 2] = 0
    result = verdict(a, b)
    found = result.outputs["y"]
    assert (found.error, found.set_by) == (1, "channel 2 of axis 1")
    assert (found.worst_channel, found.worst_channel_error, found.top1_agreement) == (2, 1, None)


def largest_difference(got, reference):
    return np.abs(got["y"] - reference["y"]).max()


def test_a_metric_function_is_averaged_over_the_samples():
    assert verdict([[3, 4], [1, 1]], [[3, 5], [4, 1]], metric=largest_difference).error == 2


@pytest.mark.parametrize(
    ("metric", "budget", "by_hand"),
    [
        ("top1", 0.08, lambda got, right: np.mean(got.argmax(-1) != right.argmax(-1))),
        (largest_difference, 0.1, lambda got, right: np.abs(got - right).max()),
    ],
    ids=["top1", "function"],
)
def test_convert_holds_a_metric_to_its_budget(metric, budget, by_hand, tmp_path):
    options = {"to": "int4", "metric": metric, "budget": budget}
    _, narrowed = convert(mlp(), mlp_samples(128), tmp_path, **options)
    sessions = peer(narrowed, optimize=True), peer(mlp())
    fresh = mlp_samples(128, seed=1)
    errors = [by_hand(*(each.run(None, sample)[0] for each in sessions)) for sample in fresh]
    assert 0 < np.mean(errors) <= budget


@pytest.mark.parametrize(
    ("metric", "error", "words"),
    [
        (lambda *_: 1 / 0, ZeroDivisionError, "division"),
        (lambda *_: -1, narrowcast.Error, "zero or more"),
        ("top5", narrowcast.Error, "top5"),
    ],
)
@pytest.mark.parametrize("verb", [narrowcast.convert, narrowcast.verify])
def test_a_bad_metric_is_reported(verb, metric, error, words):
    with pytest.raises(error, match=words):
        verb(mlp().SerializeToString(), samples=mlp_samples(), metric=metric)


def test_a_narrow_model_alone_is_warned_of():
    result = narrowcast.convert(mlp(), mlp_samples(), to="int8")
    assert not narrowcast.verify(mlp(), result, mlp_samples()).warnings
    with pytest.warns(UserWarning, match="give the original first"):
        narrowcast.verify(result, samples=mlp_samples())
