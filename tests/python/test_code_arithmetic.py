"""What fast mode does on uint8 codes, between a file's DequantizeLinear and QuantizeLinear."""

import numpy as np
import pytest

from support import build, codes, normal, peer, run

ZERO = np.uint8(121)


def assert_nearest(got, exact, scale):
    """A code may be the second nearest only near a tie."""
    assert np.abs(got - np.clip(exact / scale + 121, 0, 255)).max() < 0.5001


@pytest.mark.parametrize(("op", "formula"), [("Add", np.add), ("Mul", np.multiply)])
@pytest.mark.parametrize("last", [0.0197, 1e-6])
def test_two_tensors_of_codes(op, formula, last):
    a, b = np.mgrid[:256, :256].astype(np.uint8)
    body = f"""p = DequantizeLinear(a, s, z) q = DequantizeLinear(b, t, z)
        r = {op}(p, q) y = QuantizeLinear(r, u, z)"""
    s, t, u = np.float32([1 / 32, 3 / 256, last])
    (got,) = run(build(body, {"a": a, "b": b}, s=s, t=t, u=u, z=ZERO), {"a": a, "b": b})
    assert_nearest(got, formula((a - 121.0) * s, (b - 121.0) * t), u)


@pytest.mark.parametrize(("op", "formula"), [("Add", np.add), ("Mul", np.multiply)])
def test_codes_and_constant_floats(op, formula):
    x, c = codes(np.uint8, 70, 45), normal(45)
    c[:2] = -3e38, 1e-30
    body = f"p = DequantizeLinear(x, s, z) r = {op}(c, p) y = QuantizeLinear(r, u, z)"
    s, u = np.float32([0.0231, 0.0197])
    (got,) = run(build(body, {"x": x}, c=c, s=s, u=u, z=ZERO), {"x": x})
    assert_nearest(got, formula((x - 121.0) * s, c), u)


@pytest.mark.parametrize(
    ("body", "formula"),
    [
        ("r = Tanh(p)", np.tanh),
        ("g = Sigmoid(p) r = Mul(p, g)", lambda p: p / (1 + np.exp(-p))),
        ("r = LeakyRelu<alpha=0.25>(p)", lambda p: np.maximum(p, p / 4)),
    ],
)
@pytest.mark.parametrize("length", [7, 256, 3001])
def test_a_function_of_one_tensor_of_codes(body, formula, length):
    x = np.resize(np.arange(256, dtype=np.uint8), length)
    s, u = np.float32([0.0231, 0.0117])
    body = f"p = DequantizeLinear(x, s, z) {body} y = QuantizeLinear(r, u, z)"
    (got,) = run(build(body, {"x": x}, s=s, u=u, z=ZERO), {"x": x})
    assert_nearest(got, formula((x - 121.0) * s), u)


@pytest.mark.parametrize(
    "move",
    [
        "r = Transpose(p)",
        "r = Gather<axis=2>(p, places)",
        "r = Pad(p, pads)",
        "r = Pad(p, pads, half)",
        'r = Pad<mode="reflect">(p, pads)',
        "r = Concat<axis=1>(p, f, p)",
        "r = MaxPool<kernel_shape=[2,2], pads=[1,0,0,1]>(p)",
        "t = Transpose(p) g = Relu(t) q = QuantizeLinear(g, s, z) r = DequantizeLinear(q, s, z)",
    ],
)
@pytest.mark.parametrize("last", [1 / 32, 3 / 64])
def test_codes_are_moved_as_their_floats_would_be(move, last):
    feeds = {"x": codes(np.uint8, 2, 5, 6, 7), "f": normal(2, 5, 6, 7)}
    body = f"p = DequantizeLinear(x, s, z) {move} y = QuantizeLinear(r, u, z)"
    constants = {"places": [5, -1, 0], "pads": [0, 0, 1, 2, 0, 0, 3, 0], "half": 0.5}
    for outputs in ("y", "r"):
        model = build(body, feeds, outputs, s=1 / 32, u=last, z=ZERO, **constants)
        np.testing.assert_array_equal(run(model, feeds)[0], peer(model).run(None, feeds)[0])


@pytest.mark.parametrize("kernel", [(2, 2), (3, 1), (4,), (2, 2, 2), (1, 1)])
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_transposed_convolution_between_codes(kernel, per_channel):
    feeds = {"x": codes(np.uint8, 2, 24, *(5, 6, 3)[: len(kernel)])}
    scales = np.linspace(0.002, 0.004, 10, dtype=np.float32) if per_channel else np.float32(0.003)
    model = build(
        f"""a = DequantizeLinear(x, s, z) f = DequantizeLinear<axis=1>(w, ws)
        b = DequantizeLinear<axis=0>(sums, bs) c = ConvTranspose<strides={list(kernel)}>(a, f, b)
        y = QuantizeLinear(c, s, z)""",
        feeds,
        s=0.05,
        z=np.uint8(120),
        w=codes(np.int8, 24, 10, *kernel),
        ws=scales,
        sums=np.arange(-5000, 5000, 1000, dtype=np.int32),
        bs=scales * np.float32(0.05),
    )
    expected = peer(model).run(None, feeds)[0].astype(int)
    apart = np.abs(run(model, feeds)[0] - expected)
    assert apart.max() <= 1  # A near tie may round the other way.
    assert apart.mean() < 0.01
