"""A model's own functions, sparse weights, and weights that a caller may replace."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import narrowcast
from support import (
    MODES,
    assert_agrees,
    assert_close,
    build,
    convert,
    error_in_peer,
    normal,
    peer,
    run,
    session,
)

X = {"x": normal(2, 3, 4)}
HEADER = '<domain: "my", opset_import: ["": 18, "my": 1]>'


def with_functions(
    body, *functions, opset=18, signature="(float[2, 3, 4] x) => (float[2, 3, 4] y)"
):
    definitions = "\n".join(
        text if text.startswith("<") else f"{HEADER} {text}" for text in functions
    )
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]> g {signature}'
        f"{{{body}}} {definitions}"
    )


LEAK = "Leak <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"
SCALE = """Scale <by: tensor = float {3}, slope: float = 0.5> (x, low) => (y, leaked) {
    k = Constant<value: tensor = @by>() leaked = my.Leak<slope: float = @slope>(x)
    m = Mul(leaked, k) y = Clip(m, low) }"""


@pytest.mark.parametrize(
    "body",
    [
        "y = my.Leak<slope=0.25>(x)",
        "y = my.Leak(x)",
        "a, b = my.Scale(x) c, d = my.Scale<by=float {-2}, slope=0.1>(a) y = Add(c, b)",
        "low = Constant<value=float {-0.5}>() a, y0 = my.Scale(x, low) y = Add(a, y0)",
        """t = Constant<value=bool {1}>() y = If(t) <
            then_branch = a () => (float[2, 3, 4] p) { p = my.Leak<slope=2.0>(x) },
            else_branch = b () => (float[2, 3, 4] q) { q = Identity(x) }>""",
    ],
)
def test_attributes_defaults_and_optional_inputs(body):
    assert_agrees(with_functions(body, LEAK, SCALE), X)


def test_a_subgraph_in_a_function_sees_its_names_and_attributes():
    repeat = """Repeat <slope> (x) => (y) {
        n = Constant<value=int64 {3}>()
        y = Loop(n, "", x) <body = g (int64 i, bool go, float[2, 3, 4] v)
                => (bool on, float[2, 3, 4] next) {
            on = Identity(go) leaked = LeakyRelu<alpha: float = @slope>(v)
            next = Sub(leaked, x) }> }"""
    model = with_functions("a = my.Repeat<slope=0.5>(x) y = my.Repeat<slope=2.0>(a)", repeat)
    assert_agrees(model, X)


def test_overloads():
    overloads = [
        f'<domain: "my", overload: "{op}", opset_import: ["": 18]> F (x) => (y) {{ y = {op}(x) }}'
        for op in ("Exp", "Neg")
    ]
    model = with_functions("a = my.F:Neg(x) y = my.F:Exp(a)", *overloads)
    assert_close(run(model, X), [np.exp(-X["x"])])


@pytest.mark.parametrize(("outer", "inner", "axes"), [(18, 11, (1, 2)), (11, 18, (1,))])
def test_a_function_has_its_own_opset(outer, inner, axes, tmp_path):
    function = (
        f'<domain: "my", opset_import: ["": {inner}]> F (x) => (y) {{ y = Softmax<axis=1>(x) }}'
    )
    model = with_functions("y = my.F(x)", function, opset=outer)
    expected = [np.exp(X["x"]) / np.exp(X["x"]).sum(axes, keepdims=True)]
    assert_close(run(model, X), expected)
    _, narrowed = convert(model, [{"x": x} for x in normal(16, 2, 3, 4)], tmp_path, to="fp16")
    assert_close(peer(narrowed).run(None, X), expected, tolerance=5e-3)


def test_nodes_in_functions_are_converted_and_named(tmp_path):
    layer = "Layer (x, w) => (y) { m = MatMul(x, w) y = Tanh(m) }"
    model = with_functions(
        "h = my.Layer(x, w) y = my.Layer(h, w)",
        layer,
        signature="(float[4, 32] x) => (float[4, 32] y)",
    )
    model.graph.initializer.append(numpy_helper.from_array(normal(32, 32, scale=0.2), "w"))
    samples = [{"x": x} for x in normal(16, 4, 32)]
    result, narrowed = convert(model, samples, tmp_path, to="fp16")
    assert error_in_peer(model, narrowed, samples) <= result.budget
    causes = narrowcast.explain(model, as_format="fp16", samples=samples).causes
    assert {cause.tensor for cause in causes} == {"h/m", "h", "y/m", "y"}


def chain(count, calls):
    body = " ".join(f"t{k + 1} = my.F{{0}}(t{k})" for k in range(calls))
    functions = [f"F{i} (t0) => (t{calls}) {{ {body.format(i + 1)} }}" for i in range(count)]
    return [*functions, f"F{count} (x) => (y) {{ y = Neg(x) }}"]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (["F0 (x) => (y) { y = my.F1(x) }", "F1 (x) => (y) { y = my.F0(x) }"], "'F0' is recursive"),
        (chain(60, 2), "over 1000000 nodes"),
        (chain(5000, 1), "over 64 deep"),
        (["F0 (x) => (y) { y = Neg(x) }"] * 2, "'F0' is defined twice"),
        (
            ["F0 (a) => (y) { y = Add(a, x) }"],
            r"'y/y' \(Add\): no input, weight or node defines 'x'",
        ),
        (["F0 () => (y) { y = Constant<value_float=1.0>() }"], "takes 0 inputs"),
        (["F0 (x, z) => (y) { y = Add(x, z) }"], "inputs|missing"),
        (["F0 <a> (x) => (y) { y = Concat<axis: int = @a>(x) }"], "attribute 'axis' is required"),
        (["F0 <a: float = 1.0> (x) => (y) { y = Softmax<axis: int = @a>(x) }"], "another kind"),
    ],
)
def test_bad_functions_are_refused(functions, message):
    with pytest.raises(narrowcast.Error, match=message):
        session(with_functions("y = my.F0(x)", *functions))


def test_unsupported_operators_are_named_together():
    model = with_functions(
        "a = StringNormalizer(x) b = ai.onnx.ml.CastMap(a) c = StringNormalizer(b) y = my.F(c)",
        "F (x) => (y) { y = my.Missing(x) }",
    )
    with pytest.raises(
        narrowcast.Error,
        match=r"'a' \(StringNormalizer\).*nor are ai.onnx.ml.CastMap, my.Missing;",
    ):
        session(model)


def test_only_control_flow_takes_a_graph():
    # libonnx lets any attribute pass whose name starts with two underscores.
    with pytest.raises(narrowcast.Error, match="attribute '__g' is of a kind"):
        session(with_functions("y = Neg<__g = g () => (float z) { z = Abs(x) }>(x)"))


def sparse(indices):
    values = numpy_helper.from_array(np.array([1, 2, 3], np.float32), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [3, 4])


@pytest.mark.parametrize("indices", [[1, 6, 11], [[0, 1], [1, 2], [2, 3]]])
@pytest.mark.parametrize("as_node", [False, True])
def test_sparse_weights(indices, as_node):
    model = with_functions("y = Add(x, w)")
    if as_node:
        model.graph.node.insert(
            0, helper.make_node("Constant", [], ["w"], sparse_value=sparse(indices))
        )
    else:
        model.graph.sparse_initializer.append(sparse(indices))
    assert_agrees(model, X)


@pytest.mark.parametrize("indices", [[1, 6, 12], [[0, 1], [1, 4], [2, 3]], [1, 2], [-1, 2, 3]])
def test_bad_sparse_weights_are_refused(indices):
    model = with_functions("y = Add(x, w)")
    model.graph.sparse_initializer.append(sparse(indices))
    with pytest.raises(narrowcast.Error, match="weight 'w': sparse"):
        session(model)


@pytest.mark.parametrize("mode", MODES)
def test_a_weight_that_is_an_input_may_be_replaced(mode):
    model = build(
        "m = MatMul(x, w) y = Reshape(m, shape)",
        "float[2, 3, 4] x, float[4, n] w, int64[2] shape",
        "float[a, b] y",
        w=normal(4, 5),
        shape=[6, -1],
    )
    ours, theirs = session(model, mode), peer(model)
    assert [port.name for port in ours.get_inputs()] == ["x"]
    assert [(port.name, port.type, port.shape) for port in ours.get_overridable_initializers()] == [
        (port.name, port.type, port.shape) for port in theirs.get_overridable_initializers()
    ]
    for extra in ({}, {"w": normal(4, 7)}, {"w": normal(4, 2), "shape": np.array([-1, 3])}, {}):
        assert_close(ours.run(None, X | extra), theirs.run(None, X | extra), mode)
    model.ir_version = 3
    with pytest.raises(narrowcast.Error, match="no input 'w'"):
        run(model, X | {"w": normal(4, 5)})
