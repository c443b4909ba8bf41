"""What docs/limits.md states: models just within each limit run, and those past it are refused."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import narrowcast
from support import MODES, assert_agrees, build, normal, run, session


def port(name, shape=None):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def model_of(nodes, shape=(2,), **weights):
    """Unchecked, as ONNX's own tools would refuse some of these or take long."""
    constants = [numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items()]
    graph = helper.make_graph(nodes, "g", [port("x", shape)], [port("y")], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def nested_ifs(depth):
    """Built in place, as protobuf will not copy a message that it could not parse."""
    model = model_of([], always=True)
    graph = model.graph
    for level in range(depth):
        other = helper.make_graph(
            [helper.make_node("Abs", ["x"], [f"e{level}"])], "e", [], [port(f"e{level}")]
        )
        graph.node.append(
            helper.make_node("If", ["always"], [graph.output[0].name], else_branch=other)
        )
        graph = graph.node[0].attribute.add(name="then_branch", type="GRAPH").g
        graph.name = "t"
        graph.output.append(port(f"t{level}"))
    graph.node.append(helper.make_node("Neg", ["x"], [graph.output[0].name]))
    return model


@pytest.mark.parametrize("mode", MODES)
def test_subgraphs_may_nest_30_deep(mode):
    assert run(nested_ifs(30), {"x": [1, 2]}, mode)[0].tolist() == [-1, -2]


@pytest.mark.parametrize("depth", [33, 1000])
def test_deeper_nesting_is_refused(depth):
    with pytest.raises(narrowcast.Error, match="nested"):
        session(nested_ifs(depth))


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(x, x)",
        "y = Transpose(x)",
        "y = Softmax<axis=3>(x)",
        "y = ReduceMean<axes=[0, 9]>(x)",
        "y = Tile(x, twice)",
        "y = MatMul(x, x)",
        "y = Concat<axis=4>(x, x)",
    ],
)
def test_a_tensor_may_have_10_dimensions(body):
    feeds = {"x": normal(2, 1, 2, 3, 1, 2, 1, 1, 2, 2)}
    assert_agrees(build(body, feeds, twice=[2] * 10), feeds)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("nodes", "shape", "weights", "message"),
    [
        ([("Neg", "x", "y")], [1] * 11, {}, "input 'x'.*10 dimensions"),
        ([("Reshape", "x s", "y")], [2], {"s": [1] * 10 + [2]}, "Reshape.*10 dimensions"),
        ([("ConstantOfShape", "s", "y")], [2], {"s": [10**6] * 2}, "ConstantOfShape.*too large"),
        ([("Expand", "x s", "y")], [2], {"s": [2**32, 2**31, 2]}, "Expand.*too large"),
        ([("Tile", "x s", "y")], [2], {"s": [2**62]}, "Tile.*too large"),
        ([("Pad", "x s", "y")], [2], {"s": [2**63 - 1] * 2}, "Pad.*too large"),
        ([("Reshape", "x s", "y")], [2], {"s": [2**32, 2**32, -1]}, "Reshape.*too large"),
        ([("Range", "a b c", "y")], [2], {"a": 0.0, "b": 1e12, "c": 1.0}, "Range.*too large"),
        ([("Neg", "x", "y")], [2**62, 4], {}, "input 'x'.*too large"),
    ],
)
def test_too_many_dimensions_or_elements_are_refused(nodes, shape, weights, message, mode):
    made = [helper.make_node(op, inputs.split(), [output]) for op, inputs, output in nodes]
    with pytest.raises(narrowcast.Error, match=message):
        run(model_of(made, shape, **weights), {"x": normal(2)}, mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("call", "index"),
    [
        ("Gather(x, i)", [4]),
        ("Gather<axis=1>(x, i)", -4),
        ("Gather(table, i)", [2**62]),
        ("GatherElements(x, i)", [[0, -5, 0]]),
        ("GatherND(x, i)", [[0, 3]]),
    ],
)
def test_an_index_out_of_range_names_the_node(call, index, mode):
    feeds = {"x": normal(4, 3), "i": np.array(index)}
    model = build(f"y = {call}", feeds, table=normal(9, 3))
    model.graph.node[0].name = "lookup"
    with pytest.raises(narrowcast.Error, match=r"node 'lookup'.*out of range"):
        run(model, feeds, mode)


@pytest.mark.parametrize("mode", MODES)
def test_a_node_that_no_output_needs_is_not_run(mode):
    feeds = {"x": normal(4), "i": np.array([9])}
    got = run(build("unused = Gather(x, i) y = Neg(x)", feeds), feeds, mode)
    np.testing.assert_array_equal(got, [-feeds["x"]])


def chain(count):
    names = ["x", *(f"v{index}" for index in range(1, count)), "y"]
    return [helper.make_node("Neg", [names[i]], [names[i + 1]]) for i in range(count)]


def fan(count):
    nodes = [helper.make_node("Abs", ["x"], [f"v{index}"]) for index in range(count)]
    return [*nodes, helper.make_node("Max", [node.output[0] for node in nodes], ["y"])]


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda count: chain(count)[::-1], fan], ids=["backwards", "wide"])
def test_100000_nodes_need_little_stack(make):
    model = model_of(make(100_000))
    before = threading.stack_size(256 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            results = list(pool.map(lambda mode: run(model, {"x": [1, 2]}, mode), MODES))
    finally:
        threading.stack_size(before)
    assert [outputs[0].tolist() for outputs in results] == [[1, 2]] * len(MODES)
