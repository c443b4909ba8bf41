"""The onnx package's own tests of each operator and of small models, in every mode."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import narrowcast
from narrowcast import backend
from support import MODES, command, peer

OPERATORS = set(command("operators").stdout.split())
# Parts of the names of tests whose operators are supported, but not in that form.
REFUSED = ("string", "training_dropout")
# Their stored results contradict the specification: see docs/tensor_operators.md.
AS_ONNX_RUNTIME = (
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
)
FLOATS = ("float16", "bfloat16", "float32", "float64")


def operators_in(graph):
    bodies = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return {node.op_type for node in graph.node}.union(*map(operators_in, bodies))


def read_value(path, kind):
    if kind.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if kind.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def read_data(model, folder):
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [port for port in model.graph.input if port.name not in weights]
    return (
        [read_value(folder / f"{side}_{i}.pb", port.type) for i, port in enumerate(ports)]
        for side, ports in (("input", inputs), ("output", model.graph.output))
    )


def assert_matches(got, wanted, mode):
    if isinstance(wanted, list):
        for ours, theirs in zip(got, wanted, strict=True):
            assert_matches(ours, theirs, mode)
        return
    if mode == "precise" and wanted.dtype.name in FLOATS:
        assert got.dtype == np.float64
        with np.errstate(over="ignore"):
            got = got.astype(wanted.dtype)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if wanted.dtype.kind in "biu":
        np.testing.assert_array_equal(got, wanted, mode)
    else:
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-6, err_msg=mode)


SUITES = ("node", "simple", "pytorch-converted", "pytorch-operator")
FOLDERS = sorted(Path(case.model_dir) for kind in SUITES for case in load_model_tests(kind=kind))
USED = {folder: operators_in(onnx.load(folder / "model.onnx").graph) for folder in FOLDERS}


def may_be_refused(folder):
    return not USED[folder] <= OPERATORS or any(part in folder.name for part in REFUSED)


def test_no_operator_is_left_out():
    tested = set().union(*(USED[folder] for folder in FOLDERS if not may_be_refused(folder)))
    assert tested == OPERATORS & set().union(*USED.values())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_case(folder):
    model = onnx.load(folder / "model.onnx")
    for mode in MODES:
        try:
            prepared = backend.prepare(model, mode=mode, threads=1)
        except narrowcast.Error as error:
            if may_be_refused(folder) and "supported" in str(error):
                return
            raise
        inputs, expected = read_data(model, folder / "test_data_set_0")
        if folder.name in AS_ONNX_RUNTIME:
            names = (port.name for port in model.graph.input)
            expected = peer(model).run(None, dict(zip(names, inputs, strict=True)))
        got = prepared.run(inputs)
        if "bernoulli" in folder.name:  # The stored result is one generator's.
            assert (got[0].shape, set(got[0])) == (expected[0].shape, {0, 1})
        else:
            assert_matches(got, expected, mode)
