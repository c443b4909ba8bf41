"""The ONNX Backend API. test_onnx_nodes.py runs ONNX's own tests through it."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import helper

import narrowcast
from narrowcast import backend
from support import build, normal

A, B = normal(2, 3), normal(3)


def test_inputs_by_position_by_name_or_alone():
    prepared = backend.prepare(build("y = Sub(a, b)", {"a": A, "b": B}), "CPU:0", rtol=1e-3)
    for inputs in ([A, B], (A, B), {"b": B, "a": A}):
        np.testing.assert_array_equal(prepared.run(inputs), [A - B])
    with pytest.raises(narrowcast.Error, match=r"got 1 inputs; expected \['a', 'b'\]"):
        prepared.run(A)
    (negated,) = backend.run_model(build("y = Neg(a)", {"a": A}), A, mode="precise")
    np.testing.assert_array_equal(negated, -A.astype(np.float64), strict=True)


def test_run_node():
    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    np.testing.assert_array_equal(backend.run_node(clip, [A, np.float32(0)]), [A.clip(max=0)])
    old_clip = helper.make_node("Clip", ["x"], ["y"], min=0.0)
    np.testing.assert_array_equal(backend.run_node(old_clip, A, opset_version=10), [A.clip(0)])
    square = helper.make_node("Mul", ["x", "x"], ["y"])
    np.testing.assert_array_equal(backend.run_node(square, [A, A]), [A * A])
    stack = helper.make_node("ConcatFromSequence", ["s"], ["y"], axis=0, new_axis=1)
    np.testing.assert_array_equal(backend.run_node(stack, [[B, -B]]), [[B, -B]])


def test_devices_and_compatibility():
    model = build("y = Neg(a)", {"a": A})
    assert backend.supports_device("CPU")
    assert backend.is_compatible(model)
    assert not backend.supports_device("CUDA")
    assert not backend.is_compatible(model, "CUDA:1")
    with pytest.raises(narrowcast.Error, match="device 'CUDA'"):
        backend.prepare(model, "CUDA")
    model.graph.node[0].op_type = "StringNormalizer"
    assert not backend.is_compatible(model)


def test_importing_needs_only_numpy():
    script = "import sys, narrowcast; narrowcast.backend.prepare; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert not {b"onnx", b"ml_dtypes", b"google.protobuf"} & set(loaded.stdout.split())
