"""The onnx package's own test of each operator, in every mode."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import narrowcast
from support import MODES, command, peer

OPERATORS = set(command("operators").stdout.split())
# Parts of the names of tests whose operators are supported, but not in that form.
REFUSED = (
    *("string", "_seq", "_opt", "training", "with_argmax", "test_not_"),
    *("cubic", "antialias", "tf_crop", "pixel_symmetric", "not_larger", "not_smaller"),
)
# Types that hold quantised values, which precise mode rounds to as well.
CODES = ("float8", "float4", "int", "uint")
# The stored result assumes a fractional output length. Runtimes use the real one.
AS_ONNX_RUNTIME = "test_resize_downsample_scales_linear_align_corners"


def operators_of(folder):
    return {node.op_type for node in onnx.load(folder / "model.onnx").graph.node}


def tensors(folder, kind):
    paths = sorted((folder / "test_data_set_0").glob(f"{kind}_*.pb"))
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def narrows_floats(folder):
    graph = onnx.load(folder / "model.onnx").graph
    halves = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    return "cast" in folder.name and graph.output[0].type.tensor_type.elem_type in halves


FOLDERS = sorted(Path(case.model_dir) for case in load_model_tests(kind="node"))
KNOWN = [folder for folder in FOLDERS if operators_of(folder) <= OPERATORS]
RUNNABLE = [folder for folder in KNOWN if not any(part in folder.name for part in REFUSED)]


def test_no_operator_is_left_out():
    assert set().union(*map(operators_of, RUNNABLE)) == OPERATORS


@pytest.mark.parametrize("folder", KNOWN, ids=lambda folder: folder.name)
def test_node(folder):
    for mode in MODES:
        try:
            session = narrowcast.InferenceSession(folder / "model.onnx", mode=mode, threads=1)
        except narrowcast.Error as error:
            if folder not in RUNNABLE and "supported" in str(error):
                continue
            raise
        inputs, expected = tensors(folder, "input"), tensors(folder, "output")
        feeds = dict(zip((port.name for port in session.get_inputs()), inputs, strict=True))
        if folder.name == AS_ONNX_RUNTIME:
            expected = peer(folder / "model.onnx").run(None, feeds)
        if mode == "precise" and narrows_floats(folder):
            expected = [inputs[0].astype(np.float64)]
        for got, wanted in zip(session.run(None, feeds), expected, strict=True):
            assert got.shape == wanted.shape
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(got, wanted, mode, strict=True)
                continue
            is_widened = mode == "precise" and not wanted.dtype.name.startswith(CODES)
            assert got.dtype == (np.float64 if is_widened else wanted.dtype)
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-6, err_msg=mode)
