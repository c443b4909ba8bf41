"""Converting and verifying on another engine, which is written in Python."""

import os
import signal
import threading

import numpy as np
import onnx
import pytest

import narrowcast
from support import build, convert, error_in_peer, mlp, mlp_samples, normal, peer


class OnnxRuntime:
    """Remembers the files that it loads, and how often it has run each."""

    def __init__(self, spoil=lambda model, results: results):
        self.runs = {}
        self.spoil = spoil

    def __call__(self, file):
        model = onnx.load_from_string(file)
        session = peer(model, optimize=True)

        def run(feeds):
            self.runs[file] = self.runs.get(file, 0) + 1
            return self.spoil(model, session.run(None, feeds))

        return run


def is_narrow(model):
    return any(
        weights.dims and onnx.numpy_helper.to_array(weights).itemsize < 4
        for weights in model.graph.initializer
    )


def test_a_conversion_is_measured_on_the_engine(tmp_path):
    engine, samples = OnnxRuntime(), mlp_samples()
    result, narrowed = convert(mlp(), samples, tmp_path, to="int8", engine=engine)
    assert is_narrow(narrowed)
    held_out = samples[3::4]
    assert engine.runs[result.model.to_bytes()] > len(held_out)  # It was timed too.
    assert result.engine_error == pytest.approx(error_in_peer(mlp(), narrowed, held_out), rel=1e-3)


def test_auto_needs_no_times_of_single_nodes(tmp_path):
    engine = OnnxRuntime()
    _, chosen = convert(mlp(), mlp_samples(), tmp_path, budget=0.05, engine=engine)
    assert any(is_narrow(onnx.load_from_string(file)) for file in engine.runs)
    assert error_in_peer(mlp(), chosen, mlp_samples(seed=1)) <= 0.05


def doubles(model, results):
    return [2 * result for result in results] if is_narrow(model) else results


def refuses(model, results):
    if is_narrow(model):
        raise narrowcast.Error("no kernel")
    return results


@pytest.mark.parametrize("spoil", [doubles, refuses])
def test_nothing_is_written_that_fails_on_the_engine(spoil):
    model = mlp().SerializeToString()
    result = narrowcast.convert(model, mlp_samples(), to="int8", engine=OnnxRuntime(spoil))
    assert not result.within_budget


def test_an_engine_that_returns_no_arrays_is_not_taken_for_a_bad_model():
    engine = OnnxRuntime(lambda _, results: {"y": results[0]})
    with pytest.raises(TypeError, match="list of arrays"):
        narrowcast.convert(mlp().SerializeToString(), mlp_samples(), to="int8", engine=engine)


def test_an_engine_carries_its_own_state():
    model = build("y = Add(x, state)", "float[3] x, float[3] state").SerializeToString()
    samples = [{"x": np.ones(3, np.float32)}] * 3
    engine = OnnxRuntime(lambda _, results: [results[0] + np.float32(1)])
    verdict = narrowcast.verify(model, samples=samples, carry={"y": "state"}, engine=engine)
    assert verdict.engine_error == pytest.approx(1)  # It gives 2, 4, 6 for 1, 2, 3.
    assert verdict.strict_error == 0


def test_an_engine_may_reuse_its_arrays_and_call_back():
    model = build("y = Neg(x)", "float[3] x").SerializeToString()
    kept = np.zeros(3, np.float32)

    def engine(file):
        session = narrowcast.InferenceSession(file)

        def run(feeds):
            assert not feeds["x"].flags.writeable
            kept[:] = session.run(None, feeds)[0]
            return [kept]

        return run

    assert (
        narrowcast.verify(model, samples=[{"x": x} for x in normal(4, 3)], engine=engine).error == 0
    )


def breaks(*_):
    raise ZeroDivisionError("from the engine")


def presses_ctrl_c(*_):
    os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait(60)


@pytest.mark.parametrize(
    ("engine", "kind", "cause"),
    [
        (breaks, ZeroDivisionError, "from the engine"),
        (lambda _: breaks, ZeroDivisionError, "from the engine"),
        (lambda _: presses_ctrl_c, KeyboardInterrupt, None),
        (OnnxRuntime(lambda _, results: results * 2), ValueError, "2 results; expected 1"),
        (
            OnnxRuntime(lambda _, results: [results[0].astype(np.int8)]),
            ValueError,
            "int8 for output 'y'; expected float32",
        ),
    ],
)
def test_a_fault_of_the_engine_reaches_the_caller(engine, kind, cause):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(kind, match=cause):
            narrowcast.convert(mlp().SerializeToString(), mlp_samples(), to="int8", engine=engine)
    finally:
        signal.signal(signal.SIGINT, earlier)
