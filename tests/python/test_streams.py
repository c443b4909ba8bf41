"""--carry and --set, against a loop around ONNX Runtime."""

import json

import numpy as np
import pytest

import narrowcast
from support import MODES, assert_close, build, command, convert, normal, peer, relative_error, save

GAIN = 0.9


def cell(recurrent_scale=0.15):
    body = """a = MatMul(x, w) b = MatMul(state, r) c = Add(a, b) g = Mul(c, gain)
        next = Tanh(g) y = MatMul(next, o)"""
    weights = {"w": normal(32, 32, scale=0.05), "r": normal(32, 32, scale=recurrent_scale, seed=1)}
    inputs = "float[4, 32] x, float[4, 32] state, float gain"
    return build(body, inputs, "y, next", o=normal(32, 16), **weights)


def stream(model, xs, state=None):
    """Each output, stacked over the steps."""
    session, steps = peer(model), []
    state = np.zeros((4, 32), np.float32) if state is None else state
    for x in xs:
        steps.append(session.run(None, {"x": x, "state": state, "gain": np.array(GAIN, "f")}))
        state = steps[-1][1]
    return [np.stack(output) for output in zip(*steps, strict=True)]


def stream_error(model, other, xs):
    return max(map(relative_error, stream(other, xs), stream(model, xs)))


def options(folder, **arrays):
    np.savez(folder / "stream.npz", **arrays)
    return "--data", folder / "stream.npz", "--carry", "next=state", "--set", f"gain={GAIN}"


@pytest.mark.parametrize("start", [{}, {"state": normal(4, 32)}], ids=["zeros", "given"])
@pytest.mark.parametrize("mode", MODES)
def test_run(mode, start, tmp_path):
    xs, path = normal(12, 4, 32), save(cell(), tmp_path / "cell.onnx")
    command("run", path, *options(tmp_path, x=xs, **start), "--mode", mode, "-o", tmp_path / "out")
    steps = [np.load(file) for file in sorted((tmp_path / "out").iterdir())]
    got = [np.stack([step[name] for step in steps]) for name in ("y", "next")]
    assert_close(got, stream(cell(), xs, **start), mode)


def test_verify_feeds_each_model_its_own_state(tmp_path):
    xs, models = normal(12, 4, 32), (cell(), cell(0.16))
    paths = [save(model, tmp_path / f"{index}.onnx") for index, model in enumerate(models)]
    result = command("verify", *paths, *options(tmp_path, x=xs), "--json", status=1)
    assert json.loads(result.stdout)["error"] == pytest.approx(stream_error(*models, xs), rel=1e-3)


@pytest.mark.parametrize(("to", "budget"), [("fp16", 0.01), ("int8", 0.02), ("int4", 0.1)])
def test_convert_meets_its_budget_on_a_new_stream(to, budget, tmp_path):
    samples = [{"x": x} for x in normal(48, 4, 32)]
    feeding = {"carry": {"next": "state"}, "fixed": {"gain": GAIN}}
    result, narrowed = convert(cell(), samples, tmp_path, to=to, budget=budget, **feeding)
    assert stream_error(cell(), narrowed, normal(100, 4, 32)) <= budget
    assert narrowcast.explain(cell().SerializeToString(), result, samples, **feeding).causes


def test_explain_blames_the_node_whose_error_builds_up():
    inputs = "float[4, 32] x, float[4, 32] state"
    model = build("y = MatMul(x, w) total = Add(state, x)", inputs, "y, total", w=normal(32, 32))
    samples = [{"x": np.abs(x)} for x in normal(600, 4, 32)]
    result = narrowcast.explain(
        model.SerializeToString(), samples=samples, as_format="bf16", carry={"total": "state"}
    )
    assert result.outputs["total"].error > 10 * result.outputs["y"].error
    assert result.causes[0].tensor == "total"
