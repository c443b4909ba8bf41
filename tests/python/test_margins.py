"""Budgets hold on fresh samples, which ONNX Runtime and NumPy judge."""

import math
import re

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import narrowcast
from support import build, convert, error_in_peer, mlp, mlp_samples, normal, peer, relative_error

pytestmark = pytest.mark.filterwarnings("ignore:.*too few")


def classifier(tail, seed=0, gain=1.0, **constants):
    weights = {
        "w": normal(32, 64, scale=0.2, seed=seed),
        "v": normal(64, 64, scale=0.15, seed=seed),
    }
    weights |= constants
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


def test_few_single_rows_bound_the_worst_fresh_sample(tmp_path):
    x, worst = normal(500, 32, seed=99), []
    for seed in range(100):
        model = classifier("y = Softmax(z)", seed, gain=1.2)
        samples = [{"x": row} for row in normal(8, 1, 32, seed=seed)]
        result = narrowcast.convert(model, samples, to="int8", budget=0.03, threads=1)
        if result.within_budget:
            result.save(tmp_path / "narrow.onnx")
            got, expected = outputs(tmp_path / "narrow.onnx", x), outputs(model, x)
            sizes = np.square(expected).sum(1)
            worst.append(np.max(np.square(got - expected).sum(1) / np.maximum(sizes, sizes.mean())))
    assert len(worst) >= 60
    assert np.sum(np.sqrt(worst) > 4 * 0.03) <= 1


def test_labels_are_judged_by_the_scores_behind_them(tmp_path):
    model = classifier("y = ArgMax<axis=1>(z)")
    samples = confident_samples(classifier("y = Identity(z)"), 32, least_gap=0.7)
    x = normal(8000, 32, seed=2)

    def wrong_share(narrowed):
        return np.mean(outputs(narrowed, x) != outputs(model, x))

    assert wrong_share(convert(model, samples, tmp_path, to="int4", budget="99%")[1]) > 0.03
    assert wrong_share(convert(model, samples, tmp_path, to="int4", budget=0.03)[1]) <= 0.03
    assert convert(model, samples, tmp_path, to="fp16")[0].narrow_share == pytest.approx(1)


def changed_class(got, reference):
    a, b = got["y"], reference["y"]
    return np.mean(a != b if a.dtype.kind == "i" else a.argmax(-1) != b.argmax(-1))


@pytest.mark.parametrize("floor", [0, 0.01])
@pytest.mark.parametrize(
    "tail",
    [
        "y = Identity(z)",
        "y = Softmax(z)",
        "y = ArgMax<axis=1>(z)",
        "t = Transpose(z) y = ArgMax<axis=0, keepdims=0>(t)",
    ],
)
def test_a_function_that_no_sample_moves_gets_a_margin(tail, floor, tmp_path):
    model = classifier(tail, gain=3)
    samples = confident_samples(classifier("y = Identity(z)", gain=3), 64, least_gap=3)
    x = normal(8000, 32, seed=2)
    options = {"metric": lambda *sides: floor + changed_class(*sides)}

    def wrong_share(result):
        result.save(narrowed := tmp_path / "narrow.onnx")
        return changed_class({"y": outputs(narrowed, x)}, {"y": outputs(model, x)})

    narrowest = narrowcast.convert(model, samples, to="int4", budget="99%", **options)
    assert narrowcast.verify(model, narrowest, samples, **options).error == pytest.approx(floor)
    allowed = 0.8 * wrong_share(narrowest)
    result = narrowcast.convert(model, samples, to="int4", budget=floor + allowed, **options)
    if "Transpose" in tail:  # No scores are known to lie behind these labels.
        assert "192 more" in result.failure
    else:
        assert wrong_share(result) <= allowed


@pytest.mark.parametrize("tail", ["y = Identity(z)", "y = Softmax(z)", "y = ArgMax<axis=1>(z)"])
def test_a_function_that_is_far_from_moving_keeps_nothing_wide(tail):
    samples = [{"x": x} for x in normal(32, 1, 32)]
    result = narrowcast.convert(classifier(tail), samples, to="fp16", metric=changed_class)
    assert result.narrow_share == pytest.approx(1)


def gap_after(count):
    """Between the `count` smallest logits and the others."""
    return lambda z: np.diff(np.sort(z))[:, count - 1 : count]


def samples_clear_of(distance, count=24):
    """In none of them does a logit come near a level, to which `distance` measures."""
    x = normal(2000, 32, seed=1)
    is_clear = distance(outputs(classifier("y = Identity(z)"), x)).min(1) > 0.4
    return [{"x": row[None]} for row in x[is_clear][:count]]


@pytest.mark.parametrize(
    ("tail", "distance"),
    [
        ("k = Greater(z, four) y = Where(k, z, zero)", lambda z: abs(z - 4)),
        ("k = Less(four, z) m = Cast<to=1>(k) y = Mul(z, m)", lambda z: abs(z - 4)),
        ("k = Greater(z, levels) y = Where(k, z, zero)", lambda z: abs(z - [3, 4, 5])),
        (
            "m = ReduceMean<axes=[1]>(z) k = Greater(z, m) y = Where(k, z, zero)",
            lambda z: abs(z - z.mean(1, keepdims=True)),
        ),
        ("y = ThresholdedRelu<alpha=4.0>(z)", lambda z: abs(z - 4)),
        ("y = Shrink<lambd=4.0>(z)", lambda z: abs(abs(z) - 4)),
        ("s = Sign(z) j = Mul(s, four) y = Add(z, j)", abs),
        ("q = Div(z, four) r = Round(q) y = Mul(r, half)", lambda z: abs(z % 4 - 2)),
        ("q = Div(z, four) r = Floor(q) y = Mul(r, half)", lambda z: abs((z + 2) % 4 - 2)),
        ("i = ArgMax<axis=1>(z) e = Gather(levels, i) y = Mul(z, e)", gap_after(2)),
        (
            "t = Transpose(z) i = ArgMin(t) e = Gather(levels, i) m = Mul(t, e) y = Transpose(m)",
            gap_after(1),
        ),
        (
            "s, i = TopK(z, two) e = Gather(levels, i) m = ReduceProd<axes=[1]>(e) y = Mul(z, m)",
            gap_after(1),
        ),
    ],
)
def test_a_jump_that_no_sample_shows_is_priced(tail, distance, tmp_path):
    model = classifier(tail, four=4.0, zero=0.0, half=0.5, levels=[3.0, 4, 5], two=[2])
    samples, x = samples_clear_of(distance), normal(20000, 32, seed=2)
    result, narrowest = convert(model, samples, tmp_path, to="int8", budget="1000%")
    assert result.narrow_share == pytest.approx(1)
    got, expected = outputs(narrowest, x), outputs(model, x)
    sizes = np.square(expected).sum(1)
    worst = np.sqrt(np.max(np.square(got - expected).sum(1) / np.maximum(sizes, sizes.mean())))
    budget = worst / 8
    assert error_in_peer(model, narrowest, samples) < budget / 2
    assert not narrowcast.convert(model, samples, to="int8", budget=budget).within_budget


ROUTERS = {
    "argmax": "i = ArgMax<axis=1>(z) g = Gather(gains, i)",
    "argmax that is an output": "i = ArgMax<axis=1>(z) g = Gather(gains, i)",
    "hardmax": "h = Hardmax(z) g = MatMul(h, column)",
    "equal": "m = ReduceMax<axes=[1]>(z) k = Equal(m, z) h = Cast<to=1>(k) g = MatMul(h, column)",
    "sort": "s, j = TopK(z, three) i = Slice(j, zero, one, one) g = Gather(gains, i)",
    "computed count": """k = Add(one, one) s, i = TopK<largest=0>(z, k) e = Gather(gains, i)
        g = ReduceSum(e, one)""",
    "top two": "s, i = TopK<largest=0>(z, two) e = Gather(gains, i) g = ReduceSum(e, one)",
}


def mixture(router):
    """`z` picks the gain of an expert that does most of the work."""
    model = classifier(
        ROUTERS[router] + " p = MatMul(x, expert) y = Mul(p, g)",
        expert=normal(32, 1024),
        gains=[1.0, 2, 4],
        column=[[1.0], [2], [4]],
        **{name: [count] for count, name in enumerate(["zero", "one", "two", "three"])},
    )
    if "output" in router:
        model.graph.output.append(helper.make_tensor_value_info("i", TensorProto.INT64, ["n", 1]))
    return model


@pytest.mark.parametrize("router", ROUTERS)
def test_a_router_stays_wide_and_its_experts_do_not(router, tmp_path):
    model, x = mixture(router), normal(5000, 32, seed=2)
    result, narrowed = convert(model, samples_clear_of(gap_after(2)), tmp_path, to="int8")
    got, expected = outputs(narrowed, x), outputs(model, x)
    assert result.narrow_share > 0.8
    assert np.max(np.linalg.norm(got - expected, axis=1) / np.linalg.norm(expected, axis=1)) < 0.2


def test_a_batch_of_mixtures_is_not_taken_for_detections():
    model, other = mixture("top two"), mixture("top two")
    (gains,) = (tensor for tensor in other.graph.initializer if tensor.name == "gains")
    gains.CopyFrom(numpy_helper.from_array(np.float32([1, 2, 10]), "gains"))
    x = normal(64, 32)  # In batches of as many rows as there are experts chosen.
    verdict = narrowcast.verify(model, other, [{"x": rows} for rows in x.reshape(32, 2, 32)])
    assert verdict.error == pytest.approx(
        relative_error(outputs(other, x), outputs(model, x)), 1e-3
    )


def test_a_comparison_that_makes_no_jump_leaves_the_margin_alone():
    spelled = classifier("k = Greater(z, zero) y = Where(k, z, zero)", zero=0.0)
    samples = [{"x": x} for x in normal(24, 1, 32)]
    ours, plain = (
        narrowcast.convert(model, samples, to="int8")
        for model in (spelled, classifier("y = Relu(z)"))
    )
    assert ours.error == pytest.approx(plain.error)
    margins = [re.search(r"margin\D*([\d.]+)", str(result))[1] for result in (ours, plain)]
    assert margins[0] == margins[1]


@pytest.mark.parametrize(
    "tail",
    [
        "f = Reshape(z, line) k = Greater(f, four) y = Compress(f, k)",
        "k = Greater(z, four) y = Where(k, z, zero)",
        """f = Reshape(z, cube) i = NonMaxSuppression(boxes, f, most, half, four)
        j = Gather<axis=1>(i, two) y = Gather<axis=1>(z, j)""",
    ],
)
def test_a_function_that_steps_inside_the_graph_gets_a_margin(tail, tmp_path):
    def changed(got, reference):
        return float(np.count_nonzero(got["y"]) != np.count_nonzero(reference["y"]))

    shapes = {"line": [-1], "cube": [1, 1, 3], "most": [3], "two": 2}
    boxes = [[[i, 0, i + 0.5, 1] for i in range(3)]]
    model = classifier(tail, four=[4.0], zero=0.0, half=[0.5], boxes=boxes, **shapes)
    samples = samples_clear_of(lambda z: abs(z - 4))
    options = {"to": "int8", "metric": changed}
    _, narrowest = convert(model, samples, tmp_path, budget="99%", **options)
    sessions = peer(narrowest), peer(model)
    share = np.mean(
        [
            changed(*({"y": session.run(None, {"x": x})[0]} for session in sessions))
            for x in normal(4000, 1, 32, seed=2)
        ]
    )
    assert not narrowcast.convert(model, samples, budget=0.4 * share, **options).within_budget
    assert narrowcast.convert(model, samples, budget=10 * share, **options).within_budget


def test_a_function_may_fail_on_outputs_that_the_model_cannot_give():
    def turned(got, reference):
        angles = [[math.acos(y) for y in side["y"].flat] for side in (got, reference)]
        return float(np.abs(np.subtract(*angles)).max() > 0.3)

    model, samples = classifier("y = Tanh(z)", gain=0.1), [{"x": x} for x in normal(32, 1, 32)]
    assert narrowcast.convert(model, samples, to="int8", metric=turned).within_budget


def test_ctrl_c_ends_a_function_of_amplified_outputs():
    def interrupted(got, reference):
        if relative_error(got["y"], reference["y"]) > 0.2:
            raise KeyboardInterrupt
        return 0.0

    with pytest.raises(KeyboardInterrupt):
        narrowcast.convert(mlp(), mlp_samples(), to="int8", metric=interrupted)


def test_a_function_with_a_tolerance_is_not_taken_for_one_with_ties():
    def is_off(got, reference):
        return float(relative_error(got["y"], reference["y"]) > 0.08)

    result = narrowcast.convert(mlp(), mlp_samples(32), to="int8", budget=0.01, metric=is_off)
    assert result.narrow_share == pytest.approx(1)


def test_a_length_that_a_function_reads_is_no_label():
    body = "y = MatMul(x, w) length = Shape<end=1>(x)"
    model = build(body, "float[n, 32] x", "y, length", w=normal(32, 8))

    def up_to_length(got, reference):
        return relative_error(got["y"] * (np.arange(4) < got["length"])[:, None], reference["y"])

    result = narrowcast.convert(model, mlp_samples(), to="int8", metric=up_to_length)
    assert result.narrow_share == pytest.approx(1)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_a_stream_that_drifts_keeps_its_budget_when_it_is_four_times_as_long(metric, tmp_path):
    # The weights' rounding turns the state a little too far in each step.
    turn, _ = np.linalg.qr(normal(32, 32))
    body = "a = MatMul(state, turn) next = Add(a, x) y = Identity(next)"
    model = build(body, "float[1, 32] x, float[1, 32] state", "y, next", turn=turn)
    frames = [{"x": (step == 0) * normal(1, 32)} for step in range(256)]
    options = {"carry": {"next": "state"}, "metric": metric, "to": "fp16", "weights_only": True}
    narrowed = peer(convert(model, frames[:64], tmp_path, budget="99%", **options)[1])
    states = [(frames[0]["x"],) * 2]
    for frame in frames[1:]:
        got, exact = states[-1]
        states.append((narrowed.run(["y"], frame | {"state": got})[0], exact @ turn.astype(float)))
    got, exact = np.array(states, float)[:, :, 0].swapaxes(0, 1)
    cosines = (got * exact).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(exact, axis=1)
    needed = relative_error(got, exact) if metric == "l2" else 1 - cosines.mean()
    assert not narrowcast.convert(model, frames[:64], budget=0.95 * needed, **options).within_budget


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
