"""ONNX's recurrent layers against ONNX Runtime."""

import numpy as np
import pytest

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

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DIRECTIONS = ("forward", "reverse", "bidirectional")


def layer(op, attributes="", optional="", *, direction="forward", size=7, batch=3, fed=False):
    ways, columns = 2 if direction == "bidirectional" else 1, GATES[op] * size
    feeds = {
        "x": normal(6, batch, 5),
        "n": np.resize(np.int32([4, 6, 1]), batch),
        "h0": normal(ways, batch, size),
        "c0": normal(ways, batch, size, seed=1),
    }
    shapes = {"w": (columns, 5), "r": (columns, size), "b": (2 * columns,), "p": (3 * size,)}
    weights = {name: normal(ways, *shape, scale=size**-0.5) for name, shape in shapes.items()}
    if fed:
        feeds, weights = feeds | weights, {}
    outputs = "y, h, c" if op == "LSTM" else "y, h"
    settings = f'hidden_size={size}, direction="{direction}"{attributes}'
    body = f"{outputs} = {op}<{settings}>(x, w, r{optional})"
    return build(body, feeds, outputs, **weights), feeds


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("optional", ["", ", b", ", b, n", ', b, "", h0', ", b, n, h0"])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [("RNN", ""), ("GRU", ""), ("GRU", ", linear_before_reset=1"), ("LSTM", "")],
)
def test_directions_and_operands(op, attributes, optional, direction):
    assert_agrees(*layer(op, attributes, optional, direction=direction))


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(
    ("size", "batch", "fed"), [(530, 2, False), (150, 1, False), (70, 29, False), (9, 2, True)]
)
def test_blocks_batches_and_weights_that_are_inputs(op, size, batch, fed):
    model, feeds = layer(op, "", ", b, n, h0", size=size, batch=batch, fed=fed)
    assert_agrees(model, feeds, ["fast"])
    for one, three in zip(
        *(session(model, threads=n).run(None, feeds) for n in (1, 3)), strict=True
    ):
        np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        ", input_forget=1",
        ", clip=0.7",
        ', activations=["HardSigmoid", "Relu", "Tanh"], activation_alpha=[0.3], '
        "activation_beta=[0.4]",
        ', activations=["sigmoid", "Affine", "Affine"], activation_alpha=[0.5, 2.0], '
        "activation_beta=[0.1, -0.2]",
        ', activations=["Sigmoid", "ScaledTanh", "LeakyRelu"], activation_alpha=[0.5, 0.2], '
        "activation_beta=[2.0]",
    ],
)
def test_lstm_attributes_with_peepholes(attributes):
    assert_agrees(*layer("LSTM", attributes, ", b, n, h0, c0, p"))


@pytest.mark.parametrize("op", GATES)
def test_batch_first_is_the_transpose(op):
    model, feeds = layer(op, "", ", b, n, h0", direction="bidirectional")
    y, *states = peer(model).run(None, feeds)
    weights = {
        w.name: np.frombuffer(w.raw_data, "f").reshape(w.dims) for w in model.graph.initializer
    }
    feeds = {"x": feeds["x"].swapaxes(0, 1), "n": feeds["n"], "h0": feeds["h0"].swapaxes(0, 1)}
    body = f'y, h = {op}<direction="bidirectional", layout=1>(x, w, r, b, n, h0)'
    for mode in MODES:
        got = run(build(body, feeds, "y, h", **weights), feeds, mode)
        assert_close(got, [y.transpose(2, 0, 1, 3), states[0].swapaxes(0, 1)], mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("lengths", "cause"), [([1, 7, 1], "sequence 1 has 7"), ([-1, 1, 1], "sequence 0 has -1")]
)
def test_bad_lengths_are_named(mode, lengths, cause):
    model, feeds = layer("GRU", "", ", b, n")
    with pytest.raises(narrowcast.Error, match=f"GRU.*each length must be.*{cause} of 6"):
        run(model, feeds | {"n": np.int32(lengths)}, mode)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(("to", "share"), [("fp16", 0.6), ("int8", 0.4)])
def test_convert_narrows_the_weights(op, to, share, tmp_path):
    model, feeds = layer(op, "", ", b", direction="bidirectional", size=96)
    samples = [feeds | {"x": normal(6, 3, 5, seed=seed)} for seed in range(16)]
    result, narrowed = convert(model, samples, tmp_path, to=to)
    assert narrowed.ByteSize() < share * model.ByteSize()
    assert error_in_peer(model, narrowed, samples) <= result.budget


def test_a_layer_whose_first_result_is_unused_is_narrowed(tmp_path):
    weights = {"w": normal(1, 128, 16, scale=0.2), "r": normal(1, 128, 32, scale=0.1)}
    model = build("y, h = LSTM<hidden_size=32>(x, w, r)", "float[6, 1, 16] x", "h", **weights)
    samples = [{"x": normal(6, 1, 16, seed=seed)} for seed in range(16)]
    _, narrowed = convert(model, samples, tmp_path, to="fp16")
    assert narrowed.ByteSize() < 0.6 * model.ByteSize()
