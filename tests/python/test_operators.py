"""Forms of operators that the onnx package's tests leave out, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import narrowcast
from support import MODES, assert_agrees, assert_close, build, mlp, normal, peer, run


@pytest.mark.parametrize(
    ("opset", "body", "weights"),
    [
        (9, "y = Slice<starts=[1, -3], ends=[9, -1], axes=[1, 3]>(x)", {}),
        (10, "y = Slice(x, s, e, a, t)", {"s": [-1], "e": [-99], "a": [3], "t": [-2]}),
        (7, "y = Pad<pads=[0, 0, 1, 2, 0, 0, 2, 1], value=1.5>(x)", {}),
        (10, 'y = Pad<pads=[0, 0, 1, 2, 0, 0, 2, 1], mode="reflect">(x)', {}),
        (11, "y = Pad(x, p)", {"p": [0, 0, -1, 2, 0, 0, 2, -1]}),
        (7, "y = Clip<min=-0.5, max=0.25>(x)", {}),
        (10, "y = Clip<max=0.25>(x)", {}),
        (11, 'y = Clip(x, "", top)', {"top": 0.25}),
        (7, "u = Unsqueeze<axes=[0, 3]>(x) y = Squeeze<axes=[3]>(u)", {}),
        (11, "u = Unsqueeze<axes=[-1]>(x) y = Squeeze(u)", {}),
        (7, "a, y = Split<axis=3, split=[2, 4]>(x)", {}),
        (11, "a, y, b = Split<axis=-1>(x)", {}),
        (7, "y = Softmax(x)", {}),
        (11, "y = Softmax<axis=-2>(x)", {}),
        (12, "y = LogSoftmax<axis=2>(x)", {}),
        (7, "y = Dropout<ratio=0.5>(x)", {}),
        (10, "y = Resize(x, s)", {"s": [1.0, 1.0, 2.0, 1.5]}),
        (10, "y = Resize(x, s)", {"s": [1.0, 1.0, 0.6, 0.75]}),
        (10, 'y = Resize<mode="linear">(x, s)', {"s": [1.0, 1.0, 2.0, 1.5]}),
        (11, "y = Resize(x, r, r, s)", {"r": normal(0), "s": [2, 3, 7, 4]}),
        *(
            (opset, f"y = Reduce{kind}<axes=[1, 3], keepdims={opset % 2}>(x)", {})
            for kind in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
            for opset in (7, 12)
        ),
    ],
)
def test_old_opsets(opset, body, weights):
    feeds = {"x": normal(2, 3, 5, 6)}
    assert_agrees(build(body, feeds, opset=opset, **weights), feeds)


@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((2, 5, 37), (7, 5, 3), "pads=[2, 0], strides=[2]"),
        ((1, 6, 40), (6, 1, 5), "group=6, dilations=[3]"),
        ((1, 3, 19, 23), (33, 3, 7, 7), "pads=[3, 3, 3, 3], strides=[2, 2]"),
        ((2, 17, 9, 8), (65, 17, 1, 1), "strides=[1, 1]"),
        ((1, 17, 9, 8), (5, 17, 1, 1), "strides=[2, 3], pads=[1, 0, 0, 1]"),
        ((1, 12, 10, 11), (9, 4, 3, 2), "group=3, dilations=[2, 3]"),
        ((2, 19, 11, 10), (19, 1, 3, 3), "group=19, pads=[1, 1, 1, 1], strides=[2, 1]"),
        ((1, 5, 8, 8), (15, 1, 3, 3), "group=5"),
        ((1, 4, 9, 10), (6, 4, 4, 3), 'auto_pad="SAME_UPPER", strides=[2, 2]'),
        ((1, 4, 9, 10), (6, 4, 4, 3), 'auto_pad="SAME_LOWER", strides=[2, 2]'),
        ((1, 4, 9, 10), (1, 4, 9, 10), 'auto_pad="VALID"'),
        ((1, 3, 5, 6, 7), (5, 3, 2, 3, 3), "pads=[1, 0, 1, 0, 1, 1], strides=[1, 2, 1]"),
        ((1, 4, 5, 6, 7), (4, 1, 3, 3, 3), "group=4, pads=[1, 1, 1, 1, 1, 1]"),
        ((0, 3, 5, 5), (4, 3, 3, 3), "group=1"),
    ],
)
def test_conv_with_constant_weights(image, filters, attributes):
    feeds = {"x": normal(*image)}
    weights = {"w": normal(*filters), "b": normal(filters[0])}
    assert_agrees(build(f"y = Conv<{attributes}>(x, w, b)", feeds, **weights), feeds)


@pytest.mark.parametrize(
    "call",
    [
        "MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)",
        "MaxPool<kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1>(x)",
        "MaxPool<kernel_shape=[2, 2], dilations=[2, 3]>(x)",
        "AveragePool<kernel_shape=[3, 3], pads=[1, 0, 2, 1]>(x)",
        "AveragePool<kernel_shape=[3, 3], pads=[1, 0, 2, 1], count_include_pad=1>(x)",
        'AveragePool<kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_LOWER">(x)',
        "GlobalAveragePool(x)",
        "GlobalMaxPool(x)",
        "ConvTranspose<strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 0]>(x, w)",
    ],
)
@pytest.mark.parametrize("source", ["Identity(image)", "Conv(image, w)"])
def test_windows_in_either_memory_layout(source, call):
    feeds = {"image": normal(2, 19, 11, 12)}
    assert_agrees(build(f"x = {source} y = {call}", feeds, w=normal(19, 19, 2, 2)), feeds)


@pytest.mark.parametrize("constant", ["", "a", "b"])
@pytest.mark.parametrize(
    ("call", "a", "b"),
    [
        ("MatMul(a, b)", (33,), (33,)),
        ("MatMul(a, b)", (33,), (33, 70)),
        ("MatMul(a, b)", (2, 5, 33), (33,)),
        ("MatMul(a, b)", (2, 3, 7, 300), (300, 67)),
        ("MatMul(a, b)", (2, 1, 7, 9), (3, 9, 5)),
        ("MatMul(a, b)", (0, 9), (9, 5)),
        ("MatMul(a, b)", (3, 0), (0, 5)),
        ("Gemm<transA=1, alpha=0.5, beta=-2.0>(a, b, c)", (9, 5), (9, 7)),
        ("Gemm<transB=1>(a, b, c)", (5, 9), (5, 9)),
    ],
)
def test_matrix_products(call, a, b, constant):
    feeds = {"a": normal(*a), "b": normal(*b, seed=1)}
    weights = {constant: feeds.pop(constant)} if constant else {}
    assert_agrees(build(f"y = {call}", feeds, c=normal(5, 1), **weights), feeds)


@pytest.mark.parametrize("flag", [True, False])
def test_if_captures_outer_values(flag):
    body = """a = Relu(x)
        y = If(flag) <then_branch = t () => (float[2, 3] p) { p = MatMul(a, w) },
                      else_branch = e () => (float[2, 3] q) { q = Sub(x, a) }>"""
    feeds = {"x": normal(2, 3), "flag": np.array(flag)}
    assert_agrees(build(body, feeds, w=normal(3, 3)), feeds)


@pytest.mark.parametrize(("trips", "go"), [(0, True), (2, True), (9, True), (9, False)])
def test_loop_carries_scans_and_stops(trips, go):
    body = """y, scanned = Loop(trips, go, x) <body = b (int64 i, bool c, float[2, 3] v)
        => (bool more, float[2, 3] next, float[2, 3] row) {
            m = MatMul(v, w) next = Add(m, x) row = Tanh(v) more = Less(i, last) }>"""
    feeds = {"x": normal(2, 3), "trips": np.array(trips), "go": np.array(go)}
    outputs = "float[2, 3] y, float[n, 2, 3] scanned"
    assert_agrees(build(body, feeds, outputs, w=normal(3, 3), last=4), feeds)


@pytest.mark.parametrize("mode", MODES)
def test_integers_are_exact_beyond_53_bits(mode):
    x = np.array([2**53 + 1, -(2**60) - 3])
    model = build("a = Add(x, one) b = Mul(a, three) y = Max(b, x)", {"x": x}, one=1, three=3)
    assert_close(run(model, {"x": x}, mode), [np.maximum((x + 1) * 3, x)])


def test_range_is_exact_beyond_53_bits():
    feeds = {"start": np.array(2**60 + 1)}
    assert_agrees(build("y = Range(start, end, step)", feeds, end=2**60 + 4, step=1), feeds)


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data(tmp_path, one_file):
    path, feeds = tmp_path / "model.onnx", {"x": normal(2, 32)}
    onnx.save(mlp(), path, save_as_external_data=True, all_tensors_to_one_file=one_file)
    assert path.stat().st_size < 2000
    got = narrowcast.InferenceSession(path).run(None, feeds)
    assert_close(got, peer(mlp()).run(None, feeds))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("body", "scale"),
    [
        ("q = Cast<to=17>(x) y = Cast<to=1>(q)", 1),
        ("q = QuantizeLinear(x, s, zero) y = DequantizeLinear(q, s, zero)", 0.25),
    ],
    ids=["cast", "quantize"],
)
def test_fp8_rounds_to_even_and_saturates(body, scale, mode):
    fp8 = ml_dtypes.float8_e4m3fn
    exact = np.arange(127, dtype=np.uint8).view(fp8).astype(np.float32)
    ties = (exact[1:] + exact[:-1]) / 2
    x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 500), [464, 1e9]])
    x = np.concatenate([x, -x]).astype(np.float32)
    feeds = {"x": x * scale}
    model = build(body, feeds, opset=19, s=float(scale), zero=np.zeros((), fp8))
    expected = x.clip(-448, 448).astype(fp8).astype(np.float32) * scale
    np.testing.assert_array_equal(run(model, feeds, mode)[0], expected)
