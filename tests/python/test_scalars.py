"""Values that should be scalars, but have the shape [1], as ONNX Runtime lets them."""

import numpy as np
import onnx
import pytest

import narrowcast
from single_nodes import Node, Weight
from support import assert_agrees, assert_close, build, codes, convert, normal, peer, run

X = normal(4, 6)
# Each makes a node, given how to hold its scalars.
NODES = {
    "Clip": lambda one: ("Clip", X, one(-0.5), one(0.5)),
    "Clip of a scalar": lambda one: ("Clip", np.float32(2), one(-0.5), one(0.5)),
    "CumSum": lambda one: ("CumSum", X, one(1)),
    "Pad": lambda one: ("Pad", X, Weight([0, 1, 0, 2]), one(7.0)),
    "Trilu": lambda one: ("Trilu", X, one(1)),
    "OneHot": lambda one: ("OneHot", [0, 2], one(3), [0.0, 1.0]),
    "QuantizeLinear": lambda one: ("QuantizeLinear", X, one(0.02), one(np.uint8(100))),
    "MatMulInteger": lambda one: (
        "MatMulInteger",
        codes(np.uint8, 3, 4),
        codes(np.uint8, 4, 2),
        one(np.uint8(3)),
        one(np.uint8(5)),
    ),
}


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("name", NODES)
def test_operand(name, constant):
    node = Node(*NODES[name](lambda x: Weight([x]) if constant else [x]), domain="")
    node.check()
    node.check_written()


def test_a_bound_of_several_values_is_refused():
    with pytest.raises(narrowcast.Error, match=r"input 1 has shape \[6\]; expected one value"):
        Node("Clip", X, X[0], domain="").run()


def test_a_body_may_take_its_counter_and_condition_as_vectors(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        g (float[4, 6] x) => (float[4, 6] last, float[3, 2] y) <int64[1] steps = {3}> {
            last, y = Loop(steps, "", x) <body = step (int64[1] i, bool[1] go, float[4, 6] state)
                => (bool[1] again, float[4, 6] next, float[2] both) {
                again = Identity(go)  next = Neg(state)
                a = Cast<to = 1>(i)  b = Cast<to = 1>(go)  both = Concat<axis = 0>(a, b) }>
        }""")
    assert_agrees(model, {"x": X})
    samples = [{"x": x} for x in normal(16, 4, 6)]
    _, narrowed = convert(model, samples, tmp_path, goal="size")
    assert_close(peer(narrowed).run(None, {"x": X}), run(model, {"x": X}), tolerance=1e-2)


def test_input():
    model = build("y = Mul(x, gain)", "float[N, 6] x, float gain")
    assert_agrees(model, {"x": X, "gain": normal(1)})
    with pytest.raises(narrowcast.Error, match=r"'gain' is \w+ \[2\]; expected"):
        run(model, {"x": X, "gain": normal(2)})
