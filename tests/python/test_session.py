"""InferenceSession, which should pass for ONNX Runtime's."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import narrowcast
from support import MODES, assert_close, build, mlp, mlp_samples, normal, peer, run, save, session

PAIR = build("y = Gather(x, i) z = Neg(x)", "float[n, 3] x, int64[?] i", "float[?, 3] y, z")
FEEDS = {"x": normal(4, 3), "i": np.array([3, -4])}


@pytest.mark.parametrize("method", ["get_inputs", "get_outputs"])
def test_ports(method):
    ours, theirs = (
        [(port.name, port.type, port.shape) for port in getattr(engine(mlp()), method)()]
        for engine in (session, peer)
    )
    assert ours == theirs


@pytest.mark.parametrize("names", [None, [], ["z"], ["z", "y"]])
def test_outputs_by_name(names):
    assert_close(session(PAIR).run(names, FEEDS), peer(PAIR).run(names, FEEDS))


@pytest.mark.parametrize(
    "x", [normal(3, 4).T, normal(8, 3)[::-2], normal(4, 3).astype(">f4"), normal(4, 3).tolist()]
)
def test_inputs_need_not_be_plain_arrays(x):
    assert_close(session(PAIR).run(["z"], FEEDS | {"x": x}), [-np.array(x, np.float32)])


@pytest.mark.parametrize("start", range(0, 20, 3))
@pytest.mark.parametrize("true", [1, 128])
def test_booleans_may_lie_anywhere_and_be_any_byte(start, true):
    raw = (normal(3001) > 0).astype(np.uint8)[start:]
    raw[-1 - start] = true
    feeds = {"x": raw.view(bool)}
    model = build("y = Cast<to=2>(x)", feeds).SerializeToString()
    np.testing.assert_array_equal(narrowcast.InferenceSession(model).run(None, feeds)[0], raw != 0)


def test_an_initializer_that_is_also_an_input_has_a_default():
    model = build("y = Add(x, b)", "float[3] x, float[3] b", b=normal(3, seed=1))
    feeds = {"x": normal(3)}
    assert [port.name for port in session(model).get_inputs()] == ["x"]
    assert_close(session(model).run(None, feeds), peer(model).run(None, feeds))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (["w"], FEEDS, "no output 'w'"),
        (None, {"x": FEEDS["x"]}, "'i'.*missing"),
        (None, FEEDS | {"extra": normal(1)}, "extra"),
        (None, FEEDS | {"x": np.zeros((4, 3))}, "'x' is float64.*expected float32"),
        (None, FEEDS | {"x": normal(4, 2)}, "'x'.*expected"),
        (None, FEEDS | {"i": np.array([4])}, "Gather"),
    ],
)
def test_a_bad_call_raises_and_does_no_harm(names, feeds, message, mode):
    ours = session(PAIR, mode)
    with pytest.raises(narrowcast.Error, match=message):
        ours.run(names, feeds)
    assert_close(ours.run(None, FEEDS), peer(PAIR).run(None, FEEDS), mode)


def test_outputs_share_no_memory():
    model = build("y = Identity(x) z = Identity(w)", "float[3] x", "y, z", w=normal(3, seed=1))
    ours, x = session(model), normal(3)
    for output in ours.run(None, {"x": x}):
        output[:] = 0
    assert_close(ours.run(None, {"x": x}), [normal(3), normal(3, seed=1)])


def test_one_session_runs_on_many_threads(tmp_path):
    ours, theirs = narrowcast.InferenceSession(save(mlp(), tmp_path / "mlp.onnx")), peer(mlp())
    samples = [{"x": normal(rows, 32)} for rows in range(1, 200)] + mlp_samples()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda sample: ours.run(None, sample), samples))
    for got, sample in zip(results, samples, strict=True):
        assert_close(got, theirs.run(None, sample))


@pytest.mark.parametrize(
    "order", ["narrowcast, onnx, onnxruntime", "onnxruntime, onnx, narrowcast"]
)
def test_imports_beside_other_users_of_protobuf(order, tmp_path):
    script = f"""import sys, {order}
onnx.checker.check_model(sys.argv[1], full_check=True)
for engine in narrowcast, onnxruntime:
    print(engine.InferenceSession(sys.argv[1]).run(None, dict(x=[2.0]))[0])"""
    path = save(build("y = Neg(x)", "float[1] x"), tmp_path / "model.onnx")
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert printed.split() == ["[-2.]", "[-2.]"]


def test_large_outputs_are_the_callers_own():
    feeds = {"x": normal(300, 300)}
    ours = session(build("y = Neg(x) z = Identity(y) w = Identity(x)", feeds, "y, z, w"))
    kept = [ours.run(None, {"x": feeds["x"] + step}) for step in range(8)]
    del ours
    for step, (y, z, w) in enumerate(kept):
        y[:] = 0
        np.testing.assert_array_equal(-z, feeds["x"] + step)
        np.testing.assert_array_equal(w, feeds["x"] + step)


def test_a_model_file_may_be_overwritten_once_loaded(tmp_path):
    table, feeds = normal(1000, 100), {"i": np.array([999])}
    path = tmp_path / "model.onnx"
    save(build("y = Gather(table, i)", feeds, table=table), path)
    ours = narrowcast.InferenceSession(path)
    path.write_bytes(b"")
    np.testing.assert_array_equal(ours.run(None, feeds)[0], table[999:])


@pytest.mark.parametrize("op", ["And", "Or", "Xor", "Equal"])
def test_logic_takes_any_byte_for_true(op):
    a, b = np.meshgrid(*[np.array([0, 1, 2, 128] * 20, np.uint8)] * 2)
    model = build(f"y = {op}(a, b) z = Where(a, p, q)", {"a": a > 0, "b": b > 0}, "y, z", p=1, q=2)
    expected = peer(model).run(None, {"a": a > 0, "b": b > 0})
    for mode in MODES:
        y, z = run(model, {"a": a.view(bool), "b": b.view(bool)}, mode)
        np.testing.assert_array_equal(y.view(np.uint8), expected[0])
        np.testing.assert_array_equal(z, expected[1])


def test_sessions_keep_their_own_instruction_sets():
    model = build("y = MatMul(x, w)", "float[64, 256] x", w=normal(256, 256))
    feeds, file = {"x": normal(64, 256)}, model.SerializeToString()
    sets = narrowcast.instruction_sets()
    sessions = [narrowcast.InferenceSession(file, isa=isa, threads=2) for isa in sets]
    for each in (*sessions, pickle.loads(pickle.dumps(sessions[-1]))):
        assert_close(each.run(None, feeds), peer(model).run(None, feeds))
    result = narrowcast.convert(file, [{"x": x} for x in normal(16, 64, 256)], isa=sets[-1])
    assert result.timed_on["engine"] == f"narrowcast ({sets[-1]})"
    with pytest.raises(narrowcast.Error, match="no instruction set 'MMX'"):
        narrowcast.InferenceSession(file, isa="MMX")
