"""Random operators: the right distributions, from noise that is the same whenever it is drawn."""

import math

import numpy as np
import onnx
import pytest

from support import MODES, build, convert, normal, peer, relative_error, run, session

COUNT = 200_000
# Five standard errors of a share.
SLACK = 5 * 0.5 / math.sqrt(COUNT)


def draw(body, x=None):
    feeds = {"x": np.zeros(COUNT, np.float32) if x is None else x}
    return run(build(body, feeds), feeds)[0]


def test_normal_noise():
    y = draw("y = RandomNormalLike<mean=3.0, scale=2.0>(x)")
    for z in (-2, -1, 0, 0.5, 3):
        expected = (1 + math.erf(z / math.sqrt(2))) / 2
        assert np.mean(y < 3 + 2 * z) == pytest.approx(expected, abs=SLACK)
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 2 * SLACK


def test_uniform_noise():
    y = draw(f"y = RandomUniform<shape=[{COUNT}], low=-1.0, high=3.0>()")
    assert np.histogram(y, 4, (-1, 3))[0] / COUNT == pytest.approx([0.25] * 4, abs=SLACK)


def test_half_precision_noise_stays_below_one():
    assert 0.999 < draw("y = RandomUniformLike(x)", np.zeros(COUNT, np.float16)).max() < 1


def test_bernoulli():
    chances = np.float32([0, 0.2, 1])
    y = draw("y = Bernoulli(x)", np.tile(chances, (COUNT, 1)))
    assert y.mean(0, np.float64).tolist() == [0, pytest.approx(0.2, abs=SLACK), 1]


def test_multinomial():
    logits = np.float32([[1000, -np.inf, 1000], [0, math.log(3), -np.inf]])
    y = draw(f"y = Multinomial<sample_size={COUNT}>(x)", logits)
    shares = np.array([np.bincount(row, minlength=3) for row in y]) / COUNT
    assert y.dtype == np.int32
    assert shares == pytest.approx(np.array([[0.5, 0, 0.5], [0.25, 0.75, 0]]), abs=SLACK)


def test_every_run_mode_and_thread_count_draws_the_same():
    feeds = {"x": normal(50_000)}
    model = build("y = RandomNormalLike(x)", feeds)
    expected = run(model, feeds)[0]
    for mode in MODES:
        for threads in (1, 2):
            one = session(model, mode, threads)
            for _ in range(2):
                np.testing.assert_array_equal(one.run(None, feeds)[0], expected)


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [("", "", False), ("<seed=1.0>", "<seed=2.0>", False), ("<seed=1.0>", "<seed=1.0>", True)],
)
def test_only_a_shared_seed_gives_two_nodes_the_same_noise(first, second, alike):
    y = draw(f"a = RandomNormalLike{first}(x) b = RandomNormalLike{second}(x) y = Sub(a, b)")
    assert y.std() == pytest.approx(0 if alike else math.sqrt(2), rel=0.01)


def test_each_call_of_a_function_draws_its_own_noise_which_conversion_keeps(tmp_path):
    samples = [{"x": x} for x in normal(8, 4, 32)]
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 17, "own": 1]>
        g (float[4, 32] x) => (float[4, 32] y) {
          a = own.noise(x) b = own.noise(x) d = Sub(a, b) y = MatMul(d, w) }
        <domain: "own", opset_import: ["": 17]> noise (v) => (r) { r = RandomNormalLike(v) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(32, 32), "w"))
    result, narrowed = convert(model, samples, tmp_path, to="fp16")
    assert 0 < relative_error(run(narrowed, samples[0]), run(model, samples[0])) < result.budget


def test_each_iteration_draws_afresh():
    feeds = {"n": np.array(5)}
    model = build(
        """y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[4] r) {
             d = Identity(c) r = RandomUniform<shape=[4], seed=1.0>() }>""",
        feeds,
    )
    results = [run(model, feeds, mode)[0] for mode in MODES]
    assert len(np.unique(results[0])) == 20
    assert all(np.array_equal(result, results[0]) for result in results)


@pytest.mark.parametrize("to", ["fp16", "int8"])
def test_a_converted_model_draws_the_same_noise_and_stays_random_elsewhere(to, tmp_path):
    samples = [{"x": x} for x in normal(8, 4, 32)]
    model = build(
        "h = MatMul(x, w) a = RandomNormalLike(h) b = RandomUniform<shape=[32]>() c = Bernoulli(p)"
        "s = Sum(h, a, b, c) y = MatMul(s, w)",
        samples[0],
        w=normal(32, 32, scale=0.2),
        p=np.full(32, 0.5, np.float32),
    )
    result, narrowed = convert(model, samples, tmp_path, to=to)
    assert 0 < relative_error(run(narrowed, samples[0]), run(model, samples[0])) < result.budget
    operators = {node.op_type: node for node in narrowed.graph.node}
    for op in ("RandomNormalLike", "RandomUniform", "Bernoulli"):
        assert {attribute.name for attribute in operators[op].attribute} <= {"dtype", "shape"}
    other = peer(narrowed)
    assert relative_error(other.run(None, samples[0]), other.run(None, samples[0])) > 0.3
