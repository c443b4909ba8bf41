"""--carry and --set, against a loop around ONNX Runtime."""

import json
import lzma
from pathlib import Path

import numpy as np
import pytest

import narrowcast
from support import (
    MODES,
    assert_close,
    build,
    command,
    convert,
    normal,
    peer,
    relative_error,
    save,
    save_samples,
)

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


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_a_decoder_s_cache_grows_as_in_onnxruntime(exporter, tmp_path):
    packed = Path(__file__).with_name("zoo") / f"gpt2.{exporter}.onnx.xz"
    path = tmp_path / "gpt2.onnx"
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    parts = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]
    cache = {f"past.{part}": np.zeros((2, 2, 0, 8), np.float32) for part in parts}
    session, samples, expected, length = peer(path), [], [], 0
    names = [output.name for output in session.get_outputs()]
    for count in (3, 1, 1, 1, 1, 4, 1):
        feeds = {
            "input_ids": np.random.default_rng(length).integers(3, 64, (2, count)),
            "attention_mask": np.ones((2, length + count), np.int64),
            "position_ids": np.tile(np.arange(length, length + count), (2, 1)),
        }
        samples.append(feeds if length else feeds | cache)
        expected.append(dict(zip(names, session.run(None, feeds | cache), strict=True)))
        cache = {f"past.{part}": expected[-1][f"present.{part}"] for part in parts}
        length += count
    data = save_samples(samples, tmp_path / "data")
    carry = [f"--carry=present.{part}=past.{part}" for part in parts]
    command("run", path, "--data", data, *carry, "-o", tmp_path / "out")
    for index, results in enumerate(expected):
        got = np.load(tmp_path / "out" / f"{index}.npz")
        assert_close([got[name] for name in names], results.values())

    def largest_difference(got, reference):
        return max(np.abs(got[name] - reference[name]).max() for name in names)

    links = {f"present.{part}": f"past.{part}" for part in parts}
    assert (
        narrowcast.verify(path, samples=data, carry=links, metric=largest_difference).error < 1e-4
    )


def test_top1_blames_a_fault_that_reaches_the_scores_through_the_state():
    body = """y = MatMul(state, o) a = MatMul(x, w) b = Mul(a, large) square = Mul(b, b)
        mean = ReduceMean(square) rms = Sqrt(mean) next = Div(b, rms)"""
    weights = {"w": normal(16, 16, scale=0.25), "o": normal(16, 10), "large": 900.0}
    model = build(body, "float[8, 16] x, float[8, 16] state", "y, next", **weights)
    found = narrowcast.explain(
        model,
        samples=[{"x": x} for x in normal(24, 8, 16)],
        as_format="fp16",
        carry={"next": "state"},
        metric="top1",
    )
    assert (found.causes[0].tensor, found.causes[0].cause) == ("square", "overflow")
