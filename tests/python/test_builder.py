"""The graph builder's models, against NumPy and, once saved, ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import narrowcast
from narrowcast import GraphBuilder
from support import MODES, assert_close, normal, peer


def assert_computes(model, feeds, expected):
    for mode in MODES:
        assert_close(narrowcast.InferenceSession(model, mode=mode).run(None, feeds), expected, mode)
    saved = onnx.load_from_string(model.to_bytes())
    onnx.checker.check_model(saved, full_check=True)
    assert_close(peer(saved).run(None, feeds), expected)


def two_layers():
    g = GraphBuilder("two_layers")
    x = g.input("x", np.float32, ["batch", 32])
    hidden = g.op("Gemm", x, normal(96, 32, scale=0.2), None, transB=True, alpha=2, name="first")
    g.output("y", g.op("Relu", hidden) @ normal(96, 24, scale=0.1) + normal(24))
    return g.build()


def test_a_model_runs_in_every_mode_and_in_onnx_runtime():
    x = normal(5, 32)
    hidden = np.maximum(2 * x @ normal(96, 32, scale=0.2).T, 0)
    assert_computes(two_layers(), {"x": x}, [hidden @ normal(96, 24, scale=0.1) + normal(24)])


def test_the_file_keeps_names_and_has_a_common_opset(tmp_path):
    two_layers().save(tmp_path / "model.onnx")
    saved = onnx.load(tmp_path / "model.onnx")
    assert [(entry.domain, entry.version) for entry in saved.opset_import] == [("", 21)]
    assert (saved.graph.name, saved.graph.node[0].name) == ("two_layers", "first")
    assert peer(saved).get_inputs()[0].shape == ["batch", 32]
    assert "Gemm" in str(two_layers())


def test_a_model_converts_verifies_and_is_explained():
    model = two_layers()
    samples = [{"x": x} for x in normal(24, 4, 32)]
    result = narrowcast.convert(model, samples, to="fp16")
    assert result.within_budget
    assert result.bytes_before == len(model.to_bytes()) > 1.5 * result.bytes_after
    assert 0 < narrowcast.verify(model, samples=samples).error < 1e-6
    causes = narrowcast.explain(model, samples=samples, as_format="bf16").causes
    assert "first" in [cause.tensor for cause in causes]


def test_several_results_and_operands_left_out():
    g = GraphBuilder()
    x = g.input("x", "float32", [2, 6])
    parts = g.op("Split", x, axis=1, outputs=3)
    assert [part.shape for part in parts] == [(2, 2)] * 3
    g.output("last", parts[2])
    g.output("again", parts[2])
    g.output("capped", g.op("Clip", x, None, 0.5))
    g.output("same", x)
    g.output("turned", g.op("Transpose", g.op("Reshape", x, [2, 2, -1]), perm=(2, 0, 1)))
    g.output("codes", g.op("Cast", x * 10, to=np.int32))
    g.output("rows", g.op("Softmax", g.op("Unsqueeze", x, [2]), axis=1))
    v = normal(2, 6)
    expected = [v[:, 4:], v[:, 4:], np.minimum(v, 0.5), v, v.reshape(2, 2, 3).transpose(2, 0, 1)]
    rows = np.exp(v) / np.exp(v).sum(1, keepdims=True)
    assert_computes(g.build(), {"x": v}, [*expected, (v * 10).astype(np.int32), rows[..., None]])


def test_results_that_an_operator_demands_need_not_be_asked_for():
    g = GraphBuilder()
    g.output("codes", g.op("DynamicQuantizeLinear", g.input("x", "float32", [3])))
    feeds = {"x": np.array([0, 51, 510], np.float32)}
    assert_computes(g.build(), feeds, [np.array([0, 26, 255], np.uint8)])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int32])
def test_python_numbers_take_the_type_of_the_value_beside_them(dtype):
    g = GraphBuilder()
    x = g.input("x", dtype, None)
    g.output("y", -(12 / x) + (1 - x) * [2, 4])
    (y,) = narrowcast.InferenceSession(g.build()).run(None, {"x": np.array([2, 3], dtype)})
    np.testing.assert_array_equal(y, np.array([-8, -12], dtype), strict=True)


def test_constants_are_copied_and_unused_work_is_dropped():
    g = GraphBuilder()
    weights = np.ones((2, 2), np.float32)
    x = g.input("x", "float32", [2])
    g.op("Exp", x)
    g.output("y", weights @ x)
    weights[:] = 0
    first = g.build()
    g.output("z", x + x)
    assert "Exp" not in str(first)
    feeds = {"x": np.array([1, 2], np.float32)}
    assert_computes(first, feeds, [np.array([3, 3], np.float32)])
    assert len(narrowcast.InferenceSession(g.build()).run(None, feeds)) == 2


MISTAKES = {
    "operator 'Rleu' is not supported": lambda g, x: g.op("Rleu", x),
    "operator 'FusedChain' is not supported": lambda g, x: g.op("FusedChain", x),
    "no attribute 'transb'; expected alpha, beta, transA, transB": lambda g, x: g.op(
        "Gemm", x, x, transb=1
    ),
    "attribute 'axis': expected an integer": lambda g, x: g.op("Softmax", x, axis=0.5),
    "attribute 'perm': expected a list of integers": lambda g, x: g.op("Transpose", x, perm=1),
    "attribute 'perm' is {}": lambda g, x: g.op("Transpose", x, perm={}),
    "attribute 'axis' is missing": lambda g, x: g.op("Concat", x, x),
    r"cannot take 1 inputs; expected A, B, \[C\]": lambda g, x: g.op("Gemm", x),
    r"a Value or an array of numbers, but got \[Value": lambda g, x: g.op("Concat", [x, x], axis=0),
    "input 0 is missing": lambda g, x: g.op("Add", None, x),
    "input 1 is int64; expected float32": lambda g, x: g.op("Add", x, 1),
    "cannot have 2 outputs; expected Y": lambda g, x: g.op("Relu", x, outputs=2),
    "cannot have 0 outputs": lambda g, x: g.op("Relu", x, outputs=0),
    r"node 'product' \(MatMul\).*3.*2": lambda g, x: g.op("MatMul", x, x, name="product"),
    "input 1: the value belongs to another builder": lambda g, x: x + GraphBuilder().constant(1.0),
    "output 'y': the value belongs": lambda g, x: g.output("y", GraphBuilder().constant(1.0)),
    "subgraphs are not supported": lambda g, x: g.op("If", True),
    r"use constant\(\)": lambda g, x: g.op("Constant", value_int=1),
    "input 'x': an input has that name": lambda g, x: g.input("x", "int8", []),
    "output 'x': an input has that name": lambda g, x: g.output("x", -x),
    "it needs a name": lambda g, x: g.output("", x),
    "no element type 'float'": lambda g, x: g.input("z", "float", []),
    "a dimension cannot be -2": lambda g, x: g.input("z", "int8", [-2]),
    "uint8 cannot hold 0.5": lambda g, x: g.op("Cast", x, to="uint8") * 0.5,
    "no outputs": lambda g, x: g.build(),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_leaves_the_builder_usable(message):
    g = GraphBuilder()
    x = g.input("x", "float32", [2, 3])
    with pytest.raises(narrowcast.Error, match=message):
        MISTAKES[message](g, x)
    g.output("y", -x)
    assert_computes(g.build(), {"x": normal(2, 3)}, [-normal(2, 3)])
