"""The packed LSTM against Paddle's formulas, written out in fp64."""

import numpy as np
import onnxruntime
import pytest
from ml_dtypes import bfloat16

import narrowcast
from support import MODES

LENGTHS = (2, 3, 5, 4)
FUNCTIONS = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "identity": lambda x: x,
}
DEFAULTS = ("sigmoid", "tanh", "tanh")


def formula(
    x, lengths, weight_x, weight_h, bias, h0=None, c0=None, reverse=False, activations=DEFAULTS
):
    gate, candidate, cell = (FUNCTIONS[name] for name in activations)
    size = len(weight_h)
    bias = np.ravel(bias).astype(np.float64)
    p_i, p_f, p_o = bias[4 * size :].reshape(3, size) if bias.size > 4 * size else (0, 0, 0)
    results = np.zeros((2, len(x), size))
    for n, rows in enumerate(np.split(np.arange(len(x)), np.cumsum(lengths)[:-1])):
        h, c = (
            np.zeros(size) if start is None else start[n].astype(np.float64) for start in (h0, c0)
        )
        for row in rows[::-1] if reverse else rows:
            g, i, f, o = np.split(
                x[row].astype(np.float64) @ weight_x + h @ weight_h + bias[: 4 * size], 4
            )
            c = gate(f + p_f * c) * c + gate(i + p_i * c) * candidate(g)
            h = gate(o + p_o * c) * cell(c)
            results[:, row] = h, c
    return results


def draw(lengths=LENGTHS, width=8, size=16, *, peepholes=False, state=False, scale=1.0):
    rng = np.random.default_rng(0)
    shapes = {
        "weight_x": (width, 4 * size),
        "weight_h": (size, 4 * size),
        "bias": (1, (7 if peepholes else 4) * size),
        **dict.fromkeys(("h0", "c0") if state else (), (len(lengths), size)),
    }
    x = rng.standard_normal((sum(lengths), width), np.float32)
    return x, {
        name: scale * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()
    }


def model_of(x, **arguments):
    graph = narrowcast.GraphBuilder()
    rows = graph.input("x", x.dtype, ["rows", x.shape[1]])
    hidden, cell = graph.packed_lstm(rows, graph.input("lengths", "int64", ["n"]), **arguments)
    graph.output("hidden", hidden)
    graph.output("cell", cell)
    return graph.build()


def run(x, lengths, mode="fast", **arguments):
    session = narrowcast.InferenceSession(model_of(x, **arguments), mode=mode, threads=2)
    return session.run(None, {"x": x, "lengths": np.array(lengths, np.int64)})


def truncated(array):
    """To bf16, as Paddle's test makes its inputs."""
    return (array.view(np.uint32) >> 16).astype(np.uint16).view(bfloat16)


@pytest.mark.parametrize("mode", ["fast", "strict"])
@pytest.mark.parametrize("schedule", ["step", "sequence"])
@pytest.mark.parametrize("case", ["plain", "peepholes", "state", "reverse", "bf16 weights"])
def test_paddles_bf16_configurations(case, schedule, mode):
    x, operands = draw(peepholes=case == "peepholes", state=case == "state")
    expected, _ = formula(x, LENGTHS, **operands, reverse=case == "reverse")
    narrow = {"state": ["h0"], "bf16 weights": ["weight_x", "weight_h"]}.get(case, [])
    operands |= {name: truncated(operands[name]) for name in narrow}
    hidden, _ = run(
        truncated(x), LENGTHS, mode, **operands, reverse=case == "reverse", schedule=schedule
    )
    assert hidden.dtype == bfloat16
    np.testing.assert_allclose(hidden.astype(np.float64), expected, atol=2e-2, rtol=1e-2)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("lengths", [LENGTHS, (3, 0, 1), (7,), (0, 0)])
@pytest.mark.parametrize("activations", [DEFAULTS, ("sigmoid", "relu", "identity")])
def test_hidden_and_cell_of_each_step(mode, reverse, lengths, activations):
    x, operands = draw(lengths, peepholes=True, state=True, scale=0.25)
    operands |= {"reverse": reverse, "activations": activations}
    tolerance = 1e-13 if mode == "precise" else 1e-5
    np.testing.assert_allclose(
        run(x, lengths, mode, **operands), formula(x, lengths, **operands), atol=tolerance
    )


@pytest.mark.parametrize("size", [16, 300])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
def test_the_schedules_give_the_same_bits(size, dtype):
    x, operands = draw(size=size, peepholes=True, state=True, scale=size**-0.5)
    operands["weight_h"] = operands["weight_h"].astype(dtype)
    by_step, by_sequence = (run(x, LENGTHS, **operands, schedule=s) for s in ("step", "sequence"))
    np.testing.assert_array_equal(by_step, by_sequence)
    operands["weight_h"] = operands["weight_h"].astype(np.float64)
    np.testing.assert_allclose(by_step, formula(x, LENGTHS, **operands), atol=1e-5)


def test_bf16_input_can_give_fp32_output():
    x, operands = draw(scale=0.25)
    x = x.astype(bfloat16)
    got = run(x, LENGTHS, **operands, fp32_output=True)
    assert got[0].dtype == got[1].dtype == np.float32
    np.testing.assert_allclose(got, formula(x, LENGTHS, **operands), atol=1e-5)


def test_int8_weights():
    x, operands = draw(scale=0.25)
    graph, given = narrowcast.GraphBuilder(), dict(operands)
    for name in ("weight_x", "weight_h"):
        scales = np.abs(operands[name]).max(0) / np.float32(127)
        codes = np.round(operands[name] / scales).astype(np.int8)
        given[name] = graph.op("DequantizeLinear", codes, scales, axis=1)
        operands[name] = codes * scales
    graph.output("y", graph.packed_lstm(graph.input("x", "float32", x.shape), LENGTHS, **given)[0])
    (got,) = narrowcast.InferenceSession(graph.build()).run(None, {"x": x})
    np.testing.assert_allclose(got, formula(x, LENGTHS, **operands)[0], atol=1e-5)


def test_the_saved_model_runs_in_onnx_runtime(tmp_path):
    x, operands = draw(peepholes=True, state=True, scale=0.25)
    model_of(x, **operands, reverse=True).save(tmp_path / "lstm.onnx")
    peer = onnxruntime.InferenceSession(tmp_path / "lstm.onnx")
    got = peer.run(None, {"x": x, "lengths": np.array(LENGTHS)})
    np.testing.assert_allclose(got, formula(x, LENGTHS, **operands, reverse=True), atol=1e-5)
    for session in (peer, narrowcast.InferenceSession(tmp_path / "lstm.onnx")):
        with pytest.raises(Exception, match="each length must be from 0"):
            session.run(None, {"x": x, "lengths": np.array([-1, 6, 5, 4])})


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("lengths", "cause"),
    [
        ((2, 3, 5, 3), "add up to the input's rows, but come to 13 of 14"),
        ((2, -3, 11, 4), "sequence 1 has -3"),
        ((2**62, 2**62, 2**62, 2**62 + 14), "sequence 0 has 4611686018427387904"),
        ((14,), "initial state"),
    ],
)
def test_malformed_lengths_are_named(mode, lengths, cause):
    x, operands = draw(state=True)
    with pytest.raises(narrowcast.Error, match=cause):
        run(x, lengths, mode, **operands)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bias": np.zeros(65, "f")}, "64 elements, or 112"),
        ({"weight_x": np.zeros((9, 64), "f")}, r"weight_x has shape \[9, 64\]; expected \[8, 64\]"),
        ({"weight_h": np.zeros((16, 64), "b")}, "weight_h is int8; expected a float"),
        ({"activations": ("sigmoid", "tan", "tanh")}, "no activation 'tan'"),
        ({"schedule": "batch"}, "not step or sequence"),
    ],
)
def test_malformed_operands_are_named(change, cause):
    x, operands = draw()
    with pytest.raises(narrowcast.Error, match=cause):
        model_of(x, **operands | change)
