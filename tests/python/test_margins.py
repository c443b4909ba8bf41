"""Budgets hold on fresh samples, which ONNX Runtime and NumPy judge."""

import numpy as np
import pytest

import narrowcast
from support import build, convert, error_in_peer, mlp, normal, peer, relative_error

pytestmark = pytest.mark.filterwarnings("ignore:.*too few")


def classifier(tail, seed=0, gain=1.0):
    weights = {
        "w": normal(32, 64, scale=0.2, seed=seed),
        "v": normal(64, 64, scale=0.15, seed=seed),
    }
    body = f"a = MatMul(x, w) b = Tanh(a) c = MatMul(b, v) d = Tanh(c) z = MatMul(d, u) {tail}"
    return build(body, "float[n, 32] x", u=normal(64, 3, scale=gain, seed=seed), **weights)


def outputs(model, x):
    return peer(model, optimize=True).run(None, {"x": x})[0]


def confident_samples(logits, count, least_gap):
    """None of them is near a tie, as happens by chance to a few."""
    x = normal(2000, 32, seed=1)
    gaps = np.diff(np.sort(outputs(logits, x))[:, -2:])[:, 0]
    return [{"x": row[None]} for row in x[gaps > least_gap][:count]]


@pytest.mark.parametrize("seed", range(4))
def test_a_sharp_classifier_is_not_trusted_for_lack_of_near_ties(seed, tmp_path):
    model = classifier("y = Softmax(z)", seed, gain=3)
    samples = confident_samples(classifier("y = Identity(z)", seed, gain=3), 16, least_gap=4)
    fresh = [{"x": normal(4000, 32, seed=2)}]
    _, narrowest = convert(model, samples, tmp_path, to="int8", budget="1000%")
    budget = 0.8 * error_in_peer(model, narrowest, fresh)
    assert error_in_peer(model, narrowest, samples) < budget / 2
    result = narrowcast.convert(model, samples, to="int8", budget=budget)
    if result.within_budget:
        result.save(tmp_path / "narrow.onnx")
        assert error_in_peer(model, tmp_path / "narrow.onnx", fresh) <= budget
    else:
        assert "48 more" in result.failure


def test_labels_are_judged_by_the_scores_behind_them(tmp_path):
    model = classifier("y = ArgMax<axis=1>(z)")
    samples = confident_samples(classifier("y = Identity(z)"), 32, least_gap=0.7)
    x = normal(8000, 32, seed=2)

    def wrong_share(narrowed):
        return np.mean(outputs(narrowed, x) != outputs(model, x))

    assert wrong_share(convert(model, samples, tmp_path, to="int4", budget="99%")[1]) > 0.03
    assert wrong_share(convert(model, samples, tmp_path, to="int4", budget=0.03)[1]) <= 0.03
    assert convert(model, samples, tmp_path, to="fp16")[0].narrow_share == pytest.approx(1)


def test_the_summary_says_how_many_more_samples_would_help():
    samples = [{"x": x} for x in normal(8, 1, 32)]
    with pytest.warns(UserWarning, match="24 more samples"):
        narrowcast.convert(mlp(), samples, to="int4")


def test_near_repeats_count_once_and_stay_together(tmp_path):
    scenes = np.repeat(normal(16, 1, 32), 4, axis=0)
    samples = [{"x": x} for x in scenes + normal(64, 1, 32, scale=1e-3)]
    with pytest.warns(UserWarning, match="count as 16"):
        _, narrowed = convert(mlp(), samples, tmp_path, to="int4", budget=0.08)
    assert error_in_peer(mlp(), narrowed, [{"x": normal(1000, 32, seed=1)}]) <= 0.08


def test_one_large_column_does_not_make_samples_alike():
    gain = np.where(np.arange(32) == 0, 1e4, 1).astype(np.float32)
    samples = [{"x": x * gain} for x in normal(200, 1, 32)]
    assert not narrowcast.convert(mlp(), samples, to="bf16").warnings


def test_a_small_part_decides_what_stays_wide(tmp_path):
    body = "a = MatMul(x, w) b = MatMul(x, v) c = Sin(b) y = Concat<axis=1>(a, c)"
    model = build(body, "float[n, 32] x", w=normal(32, 64, scale=100), v=normal(32, 8, scale=3))
    result, narrowed = convert(model, ({"x": x} for x in normal(32, 4, 32)), tmp_path, to="int8")
    assert [node.tensor for node in result.wide_nodes] == ["b"]
    x = normal(500, 32, seed=1)
    assert relative_error(outputs(narrowed, x)[:, 64:], outputs(model, x)[:, 64:]) <= 0.05


@pytest.mark.parametrize("metric", ["kl", "cosine"])
def test_a_layer_that_the_metric_is_blind_to_is_narrowed(metric, tmp_path):
    # The level moves or scales all of a row alike, and int8 spoils it.
    last = "Add(z, level)" if metric == "kl" else "Mul(z, level)"
    body = f"z = MatMul(x, w) a = MatMul(x, v) b = Sin(a) level = Exp(b) y = {last}"
    model = build(body, "float[n, 32] x", w=normal(32, 64, scale=0.2), v=normal(32, 1, scale=30))
    samples = [{"x": x} for x in normal(32, 4, 32)]
    result, _ = convert(model, samples, tmp_path, to="int8", metric=metric, budget=0.001)
    assert result.narrow_share == pytest.approx(1)


def test_no_layer_stays_wide_for_an_output_that_a_function_does_not_read(tmp_path):
    body = """g = Mul(x, gain) y = MatMul(g, w) a = MatMul(x, v) extra = Sin(a)"""
    gain = np.where(np.arange(32) < 2, 100, 1).astype(np.float32)
    weights = {"w": normal(32, 8) / gain[:, None], "v": normal(32, 64, scale=30), "gain": gain}
    model = build(body, "float[n, 32] x", "y, extra", **weights)
    samples = [{"x": x} for x in normal(64, 4, 32)]

    def of_y(got, reference):
        return relative_error(got["y"], reference["y"])

    result, _ = convert(model, samples, tmp_path, to="int8", metric=of_y)
    assert result.narrow_share == pytest.approx(1)
    found = narrowcast.explain(model, samples=samples, as_format="int8", metric=of_y)
    assert found.causes[0].tensor == "y"
