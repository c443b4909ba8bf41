"""No large or easy part of an output hides a ruined one. Expected values are NumPy's."""

import numpy as np
import pytest

import narrowcast
from support import build, normal, relative_error, verdict

INF = np.inf


def noisy(values, size, seed=1):
    return values * (1 + normal(*values.shape, scale=size, seed=seed))


@pytest.mark.parametrize("fill", [-1e4, -1e9, -65504, np.finfo("f").min, -INF])
@pytest.mark.parametrize("added", [False, True])
def test_masked_values_are_left_out_and_must_stay_masked(fill, added):
    scores, hidden = normal(8, 3, 20), normal(8, 3, 20, seed=2) > 0.5
    a = np.where(hidden, fill + added * scores, scores)
    b = np.where(hidden, -3e4, noisy(scores, 0.1))
    assert verdict(a, b).error == pytest.approx(relative_error(b[~hidden], a[~hidden]), rel=1e-5)
    b.flat[np.flatnonzero(hidden)[5]] = -3
    found = verdict(a, b)
    assert (found.error, found.set_by) == (INF, "output 'y': a value that is no longer masked")


@pytest.mark.parametrize("fill", [-1e9 / 0.7, -1e4 / 0.7, 1e9])
def test_other_huge_values_do_not_hide_the_rest(fill):
    scores, is_huge = normal(12, 1, 40), np.eye(12, 40, dtype=bool)[:, None]
    a = scores + fill * is_huge
    assert verdict(a, np.where(is_huge, a, 1.5 * a)).error == pytest.approx(0.5)


@pytest.mark.parametrize("columns", [1, 3])
def test_steady_negative_amounts_are_not_taken_for_masks(columns):
    a = normal(16, 4, columns)
    a[..., 0] -= 4321 if columns > 1 else 1e4
    b = a.copy()
    b[..., 0] *= 0.9
    assert verdict(a, b).error == pytest.approx(0.1, rel=1e-3)


def test_a_gap_that_opens_in_one_sample_by_chance_is_no_part():
    a = normal(20, 5, scale=2000)
    a[3] = [3000, 1, -2, 1, 2]
    b = a + normal(20, 5, scale=2, seed=1)
    assert verdict(a, b).error == pytest.approx(relative_error(b, a), rel=1e-3)


def test_large_debts_are_not_taken_for_masks():
    a = normal(16, 50, 2)
    a[..., 0] = 5e3 * a[..., 0] - 6e4
    b = a * [1.2, 1]
    assert verdict(a, b).error == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("shape", "axis", "small", "words"),
    [
        ((1, 16, 50), 1, range(4, 16), "channels 4 to 15 of axis 1"),
        ((1, 50, 85), 2, range(4, 85), "channels 4 to 84 of axis 2"),
        ((1, 4), 1, [2], "channel 2 of axis 1"),
        ((4, 129), 1, [128], "channel 128 of axis 1"),
        ((4, 20), 1, [7], "channel 7 of axis 1"),
        ((5, 9), 1, [2, 5, 8], "channels 2, 5 and 8 of axis 1"),
    ],
)
def test_a_small_part_is_judged_against_its_own_size(shape, axis, small, words):
    is_small = np.isin(np.indices(shape)[axis], small)
    a = normal(32, *shape) * np.where(is_small, 0.3, 300)
    b = np.where(is_small, noisy(a, 0.2), a)
    found = verdict(a, b)
    assert found.error == pytest.approx(relative_error(b[:, is_small], a[:, is_small]), rel=1e-5)
    assert (found.set_by, found.outputs["y"].set_by) == (f"output 'y': {words}", words)
    assert words in str(found)


def test_small_steps_between_columns_do_not_add_up():
    a = normal(32, 4, 6) * 0.2 ** np.arange(6) * 1e3
    assert verdict(a, a * [1, 1, 1, 1, 1, -1]).error > 0.3


def test_a_small_steady_quantity_is_no_rare_class():
    a = np.random.default_rng(0).uniform([0.3, 1e-4], [0.9, 1e-3], (16, 4, 2))
    assert verdict(a, a * [1, 0]).error == 1


@pytest.mark.parametrize("logit", [-5, -8])
@pytest.mark.parametrize(
    ("columns", "scores"),
    [
        (5, [4]),
        (5, [0]),
        (84, range(4, 84)),
        (6, [4, 5]),
        (15, [4]),
        (3, [2]),
        (3, [1]),
        (4, [3]),
        (51, range(2, 51, 3)),
    ],
)
def test_faint_scores_are_not_hidden_by_boxes_scaled_to_one(columns, scores, logit):
    is_score = np.isin(np.arange(columns), scores)
    a = np.random.default_rng(0).uniform(size=(16, 50, columns))
    if columns == 84:
        a[..., 2:4] = np.minimum(0.05 * np.exp(normal(16, 50, 2)), 1)
    if columns == 6:
        a[..., 2:4] *= 0.02
    a[..., is_score] = 1 / (1 + np.exp(-logit - normal(16, 50, len(scores), scale=0.8)))
    assert a[..., is_score].max() < 0.25
    # Small boxes may share a scale with the scores.
    part = a[..., 2:] if (columns, logit) == (6, -5) else a[..., is_score]
    expected = np.linalg.norm(a[..., is_score] / 2) / np.linalg.norm(part)
    assert verdict(a, np.where(is_score, a / 2, a)).error == pytest.approx(expected, rel=1e-5)


def test_a_sparse_flag_among_floats_is_judged_where_it_is_set():
    a = normal(16, 50, 3)
    a[..., 1] = a[..., 1] > 2
    assert verdict(a, a * [1, 0, 1]).error == 1


def nearly_dead_relus():
    return np.maximum(normal(64, 4, 64) - np.where(np.arange(64) % 8 == 0, 2.5, -1), 0)


def sound_after_silence():
    return normal(8, 1, 8000) * np.where(np.arange(8000) < 400, 1e-4, 1)


def dead_features():
    return normal(32, 2, 128) * np.where(np.isin(np.arange(128), [17, 60]), 1e-7, 1)


def rare_classes():
    return 1 / (1 + np.exp(np.array([0, 0, 1, 9, 10, 16]) - normal(32, 8, 6)))


def rare_classes_after_confident_ones():
    logits = normal(32, 8, 12) * np.repeat([6, 1], [4, 8]) - np.repeat([0, 7], [4, 8])
    return 1 / (1 + np.exp(-logits))


def ever_rarer_classes():
    return 1 / (1 + np.exp(np.linspace(0, 12, 24) - normal(32, 8, 24)))


def steady_logits():
    return normal(32, 1, 6, scale=0.05) + np.float32([2, -1.5, 0.02, 1, -0.06, 3])


@pytest.mark.parametrize(
    "make",
    [
        nearly_dead_relus,
        sound_after_silence,
        dead_features,
        rare_classes,
        rare_classes_after_confident_ones,
        ever_rarer_classes,
        steady_logits,
        lambda: normal(2, 1, 10),
    ],
)
def test_an_ordinary_output_keeps_the_plain_figure(make):
    a = make()
    b = a + normal(*a.shape, scale=1e-3, seed=1)
    assert verdict(a, b).error == pytest.approx(relative_error(b, a), rel=1e-3)


def test_whole_numbers_among_floats_are_right_or_wrong():
    a = 100 * normal(8, 10, 3)
    a[..., 2] = np.round(a[..., 2])
    b = a.copy()
    b[:, 0, 2] += 1
    found = verdict(a, b)
    assert found.error == pytest.approx(0.1)
    assert found.outputs["y"].set_by == "the whole numbers in channel 2 of axis 1"
    assert verdict(a[..., 2], b[..., 2]).error == pytest.approx(0.1)


@pytest.mark.parametrize(("dtype", "background"), [(np.bool_, 0), (np.bool_, 1), (np.int64, -100)])
def test_a_sparse_mask_is_judged_where_either_side_is_set(dtype, background):
    heat = normal(8, 500)
    a, b = heat > 2, heat + normal(8, 500, scale=0.1, seed=1) > 2
    found = verdict(*(np.where(side, 1 - background, background) for side in (a, b)), dtype)
    assert found.error == pytest.approx((a != b).sum() / (a | b).sum())


@pytest.mark.parametrize("size", [1, 0.1, 10])
def test_one_sample_counts_a_quarter_against_the_larger_of_its_own_and_the_typical_norm(size):
    a = normal(2000, 16).astype(np.float64)
    a /= np.linalg.norm(a, axis=1, keepdims=True)
    a[77] *= size
    b = a.copy()
    b[77] *= 1.6
    assert verdict(a, b).error == pytest.approx(0.6 * min(size, 1) / 4, rel=0.01)


def test_one_huge_sample_does_not_hide_the_others():
    a = normal(16, 64)
    a[3] *= 1e6
    b = a.copy()
    b[8] *= -30
    assert verdict(a, b).error > 1


def test_one_wrong_label_among_many_is_not_a_ruined_sample():
    a = np.arange(200)[:, None] % 7
    b = a + (np.arange(200) == 5)[:, None]
    assert verdict(a, b, np.int64).error == pytest.approx(1 / 200)


def test_a_reference_with_nothing_finite_is_refused():
    with pytest.raises(narrowcast.Error, match="nothing to measure"):
        verdict([[np.nan, INF]], [[np.nan, INF]])


def detector(outputs, shift=0.0, gain=1.0):
    """Keeps the rows whose score passes a level, best first. `shift` moves the scores."""
    body = """m = MatMul(x, w) raw = Add(m, shift) flat = Reshape(raw, line)
        above = Greater(flat, level) live = Compress(flat, above)
        found = Compress<axis=0>(box, above)
        count = Shape(live) scores, order = TopK(live, count) picked = Gather(found, order)
        boxes = Mul(picked, gain) column = Unsqueeze(scores, one) y = Concat<axis=1>(boxes, column)
        turned = Transpose(y)"""
    weights = {"w": np.ones((1, 1), "f"), "shift": np.float32(shift), "gain": gain, "level": 0.5}
    inputs = "float[20, 1] x, float[20, 4] box"
    return build(body, inputs, outputs, line=[-1], one=[1], **weights)


@pytest.mark.parametrize("outputs", ["y", "turned", "boxes, scores"])
def test_detections_are_matched_and_not_compared_by_position(outputs):
    x = np.linspace(0.3, 0.87, 20, dtype="f")[:, None]  # The best 13 pass, and the next is 0.48.
    samples = [{"x": x, "box": 300 + 100 * box} for box in normal(4, 20, 4)]
    original, swap = detector(outputs), np.zeros((20, 1))
    swap[[15, 16]] = [[0.02], [-0.02]]
    swapped = narrowcast.verify(original, detector(outputs, swap), samples)
    assert swapped.error == pytest.approx(relative_error((x + swap)[7:], x[7:]), rel=1e-4)

    added = narrowcast.verify(
        original, detector(outputs, 0.025 * (np.arange(20) == 6)[:, None]), samples
    )
    assert added.error == pytest.approx(1 / 14)
    assert "lost or added" in added.set_by
    assert narrowcast.verify(original, detector(outputs, gain=1.1), samples).error == pytest.approx(
        0.1
    )
    assert narrowcast.verify(original, detector(outputs, -1), samples).error == 1


def test_a_sample_with_one_detection_counts():
    x = np.where(np.arange(20) == 4, 0.9, 0).astype("f")[:, None]
    samples = [{"x": x, "box": 300 + 100 * box} for box in normal(50, 20, 4)]
    samples[7]["x"] = 0.56 * x
    found = narrowcast.verify(detector("y"), detector("y", -0.005), samples)
    assert found.error == pytest.approx(1 / 50)


@pytest.mark.parametrize("shape", [[-1], [1, -1]])
def test_lone_scores_count_also_where_none_was_lost(shape):
    def kept(change):
        body = "m = MatMul(x, w) f = Reshape(m, line) a = Add(f, change) k = Greater(a, level)"
        body += " s = Compress(f, k) y = Reshape(s, shape)"
        return build(
            body,
            "float[10, 1] x",
            w=[[1.0]],
            level=0.5,
            change=np.float32(change),
            line=[-1],
            shape=shape,
        )

    x = np.tile(np.linspace(0.6, 0.9, 10, dtype="f")[:, None], (20, 1, 1))
    x[7, 0] = 0.51
    change = np.linspace(-0.02, 0.02, 10)
    found = narrowcast.verify(kept(0), kept(change), [{"x": each} for each in x])
    assert found.error == pytest.approx(1 / 200)
    x[7, 9] = 0.49  # One is added too, so the count stays and the rows move.
    found = narrowcast.verify(kept(0), kept(change), [{"x": each} for each in x])
    assert found.error == pytest.approx(2 / 200)


def best_few(outputs, change="Identity(i)", k=5):
    body = f"z = MatMul(x, w) scores, i = TopK(z, k) labels = {change}"
    weights = {"w": normal(8, 10), "k": [k], "back": np.arange(k)[::-1].copy(), "other": [1, 0]}
    return build(body, "float[n, 8] x", outputs, **weights)


@pytest.mark.parametrize("outputs", ["labels", "scores, labels"])
def test_the_best_few_keep_their_order_and_their_place_in_the_batch(outputs):
    original, samples = best_few(outputs), [{"x": x} for x in normal(8, 2, 8)]
    for change in ("Gather<axis=1>(i, back)", "Gather(i, other)"):
        assert narrowcast.verify(original, best_few(outputs, change), samples).error > 0.3
    assert narrowcast.verify(original, samples={"x": normal(2048, 8)}).error < 1e-6


def test_padding_does_not_hide_lost_rows():
    def padded(shift):
        model = detector("y", shift)
        body = "n = Shape<end=1>(y) end = Sub(most, n) pads = Concat<axis=0>(zeros, end, zero)"
        weights = {"most": [1000], "zeros": [0, 0], "zero": [0], "fill": -1.0}
        tail = build(
            f"{body} z = Pad(y, pads, fill)", "float[n, 5] y", "float[1000, 5] z", **weights
        )
        model.graph.node.extend(tail.graph.node)
        model.graph.initializer.extend(tail.graph.initializer)
        model.graph.output[0].CopyFrom(tail.graph.output[0])
        return model

    samples = {"x": np.linspace(0.3, 0.87, 20, dtype="f")[:, None], "box": normal(20, 4)}
    assert narrowcast.verify(padded(0), samples=samples).error < 1e-6
    assert narrowcast.verify(padded(0), padded(-1), samples).error == 1


def test_rows_that_no_score_picked_are_compared_by_position():
    a = normal(4, 6, 8)
    assert verdict(a, a[:, ::-1]).error > 1


def test_cosine():
    a = normal(5, 3, 16)
    b = 3 * noisy(a, 0.2)
    cosines = (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    assert verdict(a, b, metric="cosine").error == pytest.approx(1 - cosines.mean(), rel=1e-4)


def softmax(logits):
    powers = np.exp(logits.astype(np.float64))
    return powers / powers.sum(-1, keepdims=True)


def test_kl_of_logits_or_of_probabilities():
    a = normal(5, 3, 16, scale=3)
    b = a + normal(5, 3, 16, scale=0.3, seed=1) + 7
    p, q = softmax(a), softmax(b)
    expected = pytest.approx((p * np.log(p / q)).sum(-1).mean(), rel=1e-4)
    assert verdict(a, b, metric="kl").error == expected
    assert verdict(p, q, metric="kl").error == expected


def spectrogram(signals):
    padded = np.pad(signals, [(0, 0), (768, 1023)])
    frames = np.lib.stride_tricks.sliding_window_view(padded, 1024, -1)[:, ::256]
    return np.abs(np.fft.rfft(frames * np.hanning(1025)[:-1]))


def test_spectrum_is_blind_to_phase():
    time = np.arange(8000) * np.array([[0.3], [0.7]])
    a, shifted = np.sin(time), np.sin(time + 1)
    assert relative_error(shifted, a) > 0.9
    assert verdict(a, shifted, metric="spectrum").error < 0.05
    b = a + normal(2, 8000, scale=0.1)
    expected = relative_error(spectrogram(b), spectrogram(a))
    assert verdict(a, b, metric="spectrum").error == pytest.approx(expected, rel=1e-4)
    assert verdict(a, a[:, :-8], metric="spectrum").error < 0.05


@pytest.mark.parametrize("metric", ["cosine", "kl", "spectrum"])
def test_a_metric_that_does_not_suit_the_output_is_refused(metric):
    with pytest.raises(narrowcast.Error, match=f"{metric} needs"):
        verdict([[1]], [[1]], metric=metric)
