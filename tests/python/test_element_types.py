"""The types of eight bits and fewer, and quantisation, against ml_dtypes and ONNX's evaluator."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import narrowcast
from support import MODES, build, codes, command, normal, run, save, session

FLOATS = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn")
INTEGERS = ("int4", "uint4", "int2", "uint2")
E8M0 = "float8_e8m0fnu"


def number(name):
    return helper.np_dtype_to_tensor_dtype(np.dtype(name))


def every_code(name):
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(name).bits
    return np.arange(1 << bits, dtype=np.uint8).view(name)


def assert_same(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS, E8M0])
@pytest.mark.parametrize("raw", [True, False])
def test_every_code_is_read_moved_and_printed(name, raw, tmp_path):
    weights = np.resize(every_code(name), (3, 87))
    model = build(
        "t = Transpose(x) y = Cast<to=1>(t) z = Identity(w)",
        {"x": weights},
        "y, z",
        opset=25,
        w=weights,
    )
    if not raw:
        stored = model.graph.initializer[0]
        stored.int32_data.extend(stored.raw_data)
        stored.ClearField("raw_data")
    y, z = run(model, {"x": weights})
    assert_same(y, weights.T.astype(np.float32))
    assert_same(z, weights)
    spelled = onnx.TensorProto.DataType.Name(number(name)).lower()
    assert session(model).get_inputs()[0].type == f"tensor({spelled})"
    assert name in command("show", save(model, tmp_path / "model.onnx")).stdout


@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS])
def test_packed_weights_survive_conversion(name, tmp_path):
    weights = np.resize(every_code(name)[:4], 33)
    model = build(
        "b = DequantizeLinear(q, s) m = MatMul(x, w) y = Add(m, b)",
        "float[4, 32] x",
        opset=25,
        q=weights,
        s=0.5,
        w=normal(32, 33),
    )
    samples = [{"x": x} for x in normal(16, 4, 32)]
    narrowcast.convert(model.SerializeToString(), samples, to="fp16").save(tmp_path / "half.onnx")
    half = onnx.load(tmp_path / "half.onnx")
    onnx.checker.check_model(half, full_check=True)
    stored = {tensor.name: tensor for tensor in half.graph.initializer}
    assert_same(numpy_helper.to_array(stored["q"]), weights)


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("saturate", [1, 0])
@pytest.mark.parametrize(
    "op", ["Cast<to={}, saturate={}>(x)", "QuantizeLinear<output_dtype={}, saturate={}>(x, s)"]
)
def test_floats_round_to_even_and_overflow_as_asked(name, saturate, op):
    exact = every_code(name).astype(np.float32)
    exact = np.unique(np.abs(exact[np.isfinite(exact)]))
    exact = np.append(exact, 2 * exact[-1] - exact[-2])
    ties = (exact[1:] + exact[:-1]) / 2
    x = np.concatenate(
        [exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), [1e30, np.inf]]
    )
    x = np.concatenate([x, -x, [np.nan]]).astype(np.float32)
    largest = float(ml_dtypes.finfo(name).max)
    with np.errstate(invalid="ignore"):
        expected = (x.clip(-largest, largest) if saturate else x).astype(name)
    model = build("y = " + op.format(number(name), saturate), {"x": x}, opset=25, s=1.0)
    for mode in MODES:
        assert_same(run(model, {"x": x}, mode)[0], expected)


@pytest.mark.parametrize("rounding", ["up", "down", "nearest"])
def test_e8m0_rounds_as_asked(rounding):
    x = np.outer(2.0 ** np.arange(-126, 127), [1, 1.001, 1.499, 1.5, 1.999]).astype(np.float32)
    model = build(f'y = Cast<to=24, round_mode="{rounding}">(x)', {"x": x}, opset=25)
    assert_same(run(model, {"x": x})[0], numpy_helper.to_float8e8m0(x, round_mode=rounding))


@pytest.mark.parametrize(
    ("saturate", "expected"), [(1, [2.0**-127] * 2 + [2.0**127] * 2 + [np.nan]), (0, [np.nan] * 5)]
)
def test_e8m0_out_of_range_follows_the_table_in_the_standard(saturate, expected):
    x = np.array([0, 1e-50, 1e50, np.inf, np.nan])
    model = build(f"y = Cast<to=24, saturate={saturate}>(x)", {"x": x}, opset=25)
    np.testing.assert_array_equal(run(model, {"x": x})[0].astype(np.float64), expected)


def assert_as_evaluated(model, feeds):
    expected = ReferenceEvaluator(model).run(None, feeds)
    for mode in ("fast", "strict"):
        for got, wanted in zip(run(model, feeds, mode), expected, strict=True):
            assert got.dtype == wanted.dtype
            np.testing.assert_array_equal(got.astype(np.float64), wanted.astype(np.float64))


@pytest.mark.parametrize("name", [*INTEGERS, "int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize(
    ("attributes", "shape"), [("axis=0", ()), ("axis=-1", (10,)), ("axis=1, block_size=4", (6, 3))]
)
def test_quantization_at_each_granularity(name, attributes, shape):
    feeds = {"x": normal(6, 10, scale=3)}
    model = build(
        f"q = QuantizeLinear<{attributes}>(x, s, z) y = DequantizeLinear<{attributes}>(q, s, z)",
        feeds,
        "q, y",
        opset=25,
        s=np.asarray(np.abs(normal(*shape)) + np.float32(0.1)),
        z=np.asarray(codes(np.uint8, *shape) % 2).astype(name),
    )
    assert_as_evaluated(model, feeds)


@pytest.mark.parametrize("precision", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("name", ["uint8", "int8"])
def test_quantization_divides_in_the_precision_named(precision, name):
    feeds = {"x": normal(4000)}
    model = build(
        f"q = QuantizeLinear<precision={number(precision)}>(x, s, z) y = DequantizeLinear(q, s, z)",
        feeds,
        opset=25,
        s=0.0123,
        z=np.array(3, name),
    )
    units = feeds["x"].astype(precision) / np.float32(0.0123).astype(precision)
    limits = np.iinfo(name)
    rounded = (np.rint(units.astype(np.float32)) + 3).clip(limits.min, limits.max)
    for mode in ("fast", "strict"):
        assert_same(run(model, feeds, mode)[0], (rounded - 3) * np.float32(0.0123))


@pytest.mark.parametrize("mode", MODES)
def test_microscaled_weights(mode):
    weights = np.resize(every_code("float4_e2m1fn"), (64, 5))
    scales = (2.0 ** np.arange(-5, 5)).reshape(2, 5).astype(E8M0)
    x = np.round(normal(3, 64, scale=4))
    model = build(
        "w = DequantizeLinear<axis=0, block_size=32, output_dtype=1>(q, s) y = MatMul(x, w)",
        {"x": x},
        "float[3, 5] y",
        opset=25,
        q=weights,
        s=scales,
    )
    expected = x @ (weights.astype(np.float32) * scales.astype(np.float32).repeat(32, axis=0))
    np.testing.assert_array_equal(run(model, {"x": x}, mode)[0], expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["uint8", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("scale_type", ["float32", "float16"])
@pytest.mark.parametrize(("rows", "columns"), [((), ()), ((3,), (5,)), ((2, 3, 1), (2, 1, 5))])
def test_qlinear_matmul(mode, name, scale_type, rows, columns):
    a, b = (codes(np.uint8, 2, 3, 4) % 4).astype(name), (codes(np.uint8, 2, 4, 5) % 4).astype(name)
    sa, sb = (np.asarray(2.0 ** (codes(np.int8, *s) % 3 - 1), scale_type) for s in (rows, columns))
    za, zb = (np.full(shape, name == "uint8").astype(name) for shape in (rows, columns))
    model = build(
        "y = QLinearMatMul(a, sa, za, b, sb, zb, sy, zy)",
        {"a": a},
        opset=21,
        sa=sa,
        za=za,
        b=b,
        sb=sb,
        zb=zb,
        sy=np.array(2, scale_type),
        zy=np.zeros((), name),
    )
    a_scale, a_zero = (x.astype(float).reshape((3, 1) if rows == (3,) else rows) for x in (sa, za))
    real = ((a.astype(float) - a_zero) * a_scale) @ ((b.astype(float) - zb.astype(float)) * sb) / 2
    expected = np.rint(real).clip(0, 255) if name == "uint8" else real
    assert_same(run(model, {"a": a}, mode)[0], expected.astype(name))


@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS, E8M0])
def test_codes_pass_unchanged_through_moves_and_control_flow(name):
    x = np.resize(every_code(name), (4, 64))
    model = build(
        """a = Unsqueeze(x, first) b = Flatten<axis=2>(a) c = Pad(b, pads, filler)
        d = Reshape(c, shape) e = Squeeze(d, first)
        y = Scan(e) <num_scan_inputs=1, scan_input_directions=[1],
            body = g (row) => (same) { same = Identity(row) }>""",
        {"x": x},
        opset=25,
        first=[0],
        pads=[1, 0, 0, 0],
        filler=x[0, 1, ...],
        shape=[1, 10, 32],
    )
    expected = np.concatenate([np.full((1, 64), x[0, 1]), x]).reshape(10, 32)[::-1]
    for mode in MODES:
        np.testing.assert_array_equal(
            run(model, {"x": x}, mode)[0].view(np.uint8), expected.view(np.uint8)
        )


@pytest.mark.parametrize("name", FLOATS[:4])
def test_infinities_and_nans_are_found(name):
    x = every_code(name)
    model = build("y = IsInf(x) z = IsNaN(x)", {"x": x}, "y, z", opset=25)
    for mode in MODES:
        np.testing.assert_array_equal(run(model, {"x": x}, mode), [np.isinf(x), np.isnan(x)])
