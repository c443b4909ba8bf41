"""The onnx package's own tests of each operator and of small models, in every mode."""

import re
import warnings
from pathlib import Path

import ml_dtypes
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
REFUSED = ("string", "training_dropout", "label_encoder_tensor")
# docs/tensor_operators.md says why these differ from their stored results.
AS_ONNX_RUNTIME = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
WRAPPING = re.compile(r"test_cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?")
ROUNDED_AT_EACH_STEP = re.compile(r"test_attention_.*(bf16|fp16_expanded|bf16_expanded)")
CANCELLING = re.compile(r"test_logsoftmax_small_log_probability_float16_.*_expanded(_ver18)?")
FLOATS = ("float16", "bfloat16", "float32", "float64")


def operators_in(graph):
    bodies = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    names = {f"{node.domain}.{node.op_type}".lstrip(".") for node in graph.node}
    return names.union(*map(operators_in, bodies))


def read_case(case):
    """The model, its inputs and its outputs. Only the node tests are held in memory."""
    if case.model_dir is None:
        model, sides = case.model, case.data_sets[0]
    else:
        model = onnx.load(Path(case.model_dir, "model.onnx"))
        folder = Path(case.model_dir, "test_data_set_0")
        sides = (map(onnx.load_tensor, sorted(folder.glob(f"{x}_*"))) for x in ("input", "output"))
    return model, *(
        [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in side]
        for side in sides
    )


def assert_matches(got, wanted, mode, rtol):
    if isinstance(wanted, list):
        for ours, theirs in zip(got, wanted, strict=True):
            assert_matches(ours, theirs, mode, rtol)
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
        np.testing.assert_allclose(got, wanted, rtol=rtol, atol=1e-6, err_msg=mode)


with warnings.catch_warnings(action="ignore"):  # Making the cases overflows on purpose.
    CASES = {
        case.name: read_case(case)
        for kind in ("node", "simple")
        for case in load_model_tests(kind=kind)
    }
USED = {name: operators_in(model.graph) for name, (model, _, _) in CASES.items()}


def may_be_refused(name):
    return not USED[name] <= OPERATORS or any(part in name for part in REFUSED)


def test_no_operator_is_left_out():
    tested = set().union(*(USED[name] for name in CASES if not may_be_refused(name)))
    # Each of LabelEncoder's cases has strings.
    assert tested | {"ai.onnx.ml.LabelEncoder"} == OPERATORS & set().union(*USED.values())


@pytest.mark.parametrize("name", sorted(CASES))
def test_case(name):
    model, inputs, expected = CASES[name]
    rtol = 1e-3
    if ROUNDED_AT_EACH_STEP.fullmatch(name):
        rtol = 2 * float(ml_dtypes.finfo(expected[0].dtype).eps)  # As ONNX's runner does for bf16.
    if WRAPPING.fullmatch(name):
        expected = [inputs[0].astype(np.int8).astype(expected[0].dtype)]
    for mode in MODES:
        if mode == "strict" and CANCELLING.fullmatch(name):
            continue  # In fp16, the sum that these spell out is 1.
        try:
            prepared = backend.prepare(model, mode=mode, threads=1)
        except narrowcast.Error as error:
            if may_be_refused(name) and "supported" in str(error):
                return
            raise
        if name == AS_ONNX_RUNTIME:
            names = (port.name for port in model.graph.input)
            expected = peer(model).run(None, dict(zip(names, inputs, strict=True)))
        got = prepared.run(inputs)
        if "bernoulli" in name:  # The stored result is one generator's.
            assert (got[0].shape, set(got[0])) == (expected[0].shape, {0, 1})
        else:
            assert_matches(got, expected, mode, rtol)
