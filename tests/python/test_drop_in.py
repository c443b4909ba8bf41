"""The rest of ONNX Runtime's interface. Each test runs on it too, which shows what is expected."""

import queue
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import narrowcast
from support import build, mlp, normal, save

X = normal(2, 3)
both = pytest.mark.parametrize("ort", [onnxruntime, narrowcast], ids=lambda module: module.__name__)


def session_of(ort):
    model = build("y = Neg(x) z = Abs(x)", "float[n, 3] x", "y, z").SerializeToString()
    return ort.InferenceSession(model, providers=[("CPUExecutionProvider", {})])


@both
def test_bound_memory_is_read_and_written_in_each_run(ort):
    session, x, y = session_of(ort), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(y, -x)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [np.abs(x), -x])
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data


@both
def test_an_output_must_fit_its_buffer(ort):
    session = session_of(ort)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([1, 3], np.float32))
    with pytest.raises(Exception, match="y"):
        session.run_with_iobinding(binding)


@both
def test_values_share_their_arrays(ort):
    session, x = session_of(ort), X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    value.update_inplace(2 * X)
    np.testing.assert_array_equal(x, 2 * X)
    np.testing.assert_array_equal(session.run_with_ort_values(["y"], {"x": value})[0].numpy(), -x)
    np.testing.assert_array_equal(session.run(["y"], {"x": value})[0], -x)
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}


def test_an_asynchronous_run_gives_its_results_or_its_error():
    session, answers = session_of(narrowcast), queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *answer: answers.put(answer), "first")
    outputs, given, error = answers.get(timeout=60)
    np.testing.assert_array_equal(outputs, [-X])
    assert (given, error) == ("first", "")
    session.run_async(["y"], {"x": X.T}, lambda *answer: answers.put(answer), None)
    assert "'x'" in answers.get(timeout=60)[2]


CLIENT = """
import importlib.util, pathlib, sys, numpy
if sys.argv[2] == "replaced":
    import narrowcast
    narrowcast.install()
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, InvalidProtobuf, NoSuchFile
from onnxruntime.quantization import QuantType

def raises(kind, call, *arguments):
    try:
        call(*arguments)
    except kind:
        return True

session = ort.InferenceSession(sys.argv[1], ort.SessionOptions(), ort.get_available_providers())
assert raises(NoSuchFile, ort.InferenceSession, "missing.onnx")
assert raises(InvalidProtobuf, ort.InferenceSession, b"no model")
assert raises(InvalidArgument, session.run, None, {"x": numpy.ones((1, 5), "f")})
assert importlib.util.find_spec("onnxruntime") and ort.__version__.startswith("1.")
print(session.run(None, {"x": numpy.ones((1, 32), "f")})[0].sum())
print("onnxruntime_pybind11_state" in pathlib.Path("/proc/self/maps").read_text())
"""


def test_a_client_runs_unchanged_after_install(tmp_path):
    model = save(mlp(), tmp_path / "model.onnx")
    theirs, ours = (
        subprocess.check_output([sys.executable, "-c", CLIENT, model, how], text=True).split()
        for how in ("as it is", "replaced")
    )
    assert float(ours[0]) == pytest.approx(float(theirs[0]), rel=1e-5)
    assert (theirs[1], ours[1]) == ("True", "False")
