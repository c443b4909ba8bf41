"""The oldest opsets and the newest, and the operators that ONNX has withdrawn."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import narrowcast
from single_nodes import Node, Weight, int32
from support import MODES, assert_close, build, codes, convert, error_in_peer, normal, run

X, IMAGE = normal(2, 3, 4), normal(2, 3, 6, 5)


def node(version, op, *operands, **attributes):
    return Node(op, *operands, domain="", version=version, **attributes)


WITHDRAWN = {
    "affine": node(7, "Affine", X, alpha=0.3, beta=-2.0),
    "crop": node(7, "Crop", IMAGE, border=[1, 2, 0, 1]),
    "crop to a size": node(8, "Crop", IMAGE, border=[2, 1, 1, 1], scale=[3, 2]),
    "dynamic slice": node(9, "DynamicSlice", X, [1, -3], [9, -1], [0, 2]),
    "image scaler": node(7, "ImageScaler", IMAGE, scale=0.5, bias=[1.0, -2.0, 3.0]),
    "standardise": node(7, "MeanVarianceNormalization", IMAGE),
    "standardise across channels": node(8, "MeanVarianceNormalization", IMAGE, across_channels=1),
    "centre": node(8, "MeanVarianceNormalization", IMAGE, normalize_variance=0),
    "softplus": node(7, "ParametricSoftplus", X, alpha=0.3, beta=2.0),
    "scale": node(7, "Scale", X, scale=0.3),
    "tanh": node(7, "ScaledTanh", X, alpha=0.3, beta=2.0),
    "thresholded relu": node(7, "ThresholdedRelu", X, alpha=0.3),
}


@pytest.mark.parametrize("case", WITHDRAWN)
def test_experimental_operator(case):
    WITHDRAWN[case].check()
    WITHDRAWN[case].check_written()


def test_a_standardising_node_is_written_in_a_type_that_its_definition_allows(tmp_path):
    body = "a = Conv(x, w) b = MeanVarianceNormalization<axes=[0, 2, 3]>(a) y = Conv(b, w)"
    model = build(body, {"x": IMAGE}, w=normal(3, 3, 1, 1))
    samples = [{"x": x} for x in normal(16, *IMAGE.shape)]
    _, narrowed = convert(model, samples, tmp_path, to="fp16")
    assert 0 < error_in_peer(model, narrowed, samples) < 0.01


GAIN, SHIFT, MEAN = (normal(3, seed=seed) for seed in range(3))
OPSET_6 = {
    "broadcast at an axis": (node(6, "Sub", X, GAIN, broadcast=1, axis=1), X - GAIN[:, None]),
    "broadcast at the end": (node(6, "Mul", X, X[0], broadcast=1), X * X[0]),
    "slope by channel": (node(6, "PRelu", X, GAIN), np.where(X > 0, X, X * GAIN[:, None])),
    "gemm": (node(6, "Gemm", X[0], X[1], GAIN, transB=1, broadcast=1), X[0] @ X[1].T + GAIN),
    "batch norm": (
        node(6, "BatchNormalization", X, GAIN, SHIFT, MEAN, [4.0] * 3, is_test=1, epsilon=0.0),
        (X - MEAN[:, None]) / 2 * GAIN[:, None] + SHIFT[:, None],
    ),
    "dropout": (node(6, "Dropout", X, is_test=1), X),
    "clip": (node(6, "Clip", X, min=-0.5), np.maximum(X, -0.5)),
    "pad": (
        node(6, "Pad", X[0], pads=[0, 1, 2, 0], value=3.0),
        np.pad(X[0], [(0, 2), (1, 0)], constant_values=3),
    ),
}


@pytest.mark.parametrize("case", OPSET_6)
def test_opset_6(case):
    """ONNX Runtime reads no such model, so NumPy is the judge."""
    old, expected = OPSET_6[case]
    old.check([expected])
    old.check_written(expected=[expected])


@pytest.mark.parametrize("versions", [(11, 13), (13, 11)])
def test_the_highest_of_two_default_opsets_holds(versions):
    softmax = node(13, "Softmax", X, axis=1)
    model = softmax.model()
    del model.opset_import[:]
    model.opset_import.extend(map(helper.make_opsetid, ("", "ai.onnx"), versions))
    assert_close(run(model, softmax.feeds), [np.exp(X) / np.exp(X).sum(1, keepdims=True)])


def test_the_newest_opset_is_that_of_the_onnx_package():
    newest = onnx.defs.onnx_opset_version()
    assert_close(node(newest, "Neg", X).run(), [-X])
    with pytest.raises(narrowcast.Error, match=rf"opset {newest + 1} .* 1 to {newest}\. Export"):
        node(newest + 1, "Neg", X).run()


HEADS = normal(2, 2, 5, 4), normal(2, 2, 7, 4), normal(2, 2, 7, 3)
SCATTERED = normal(6, 3), int32([[1], [-1], [1], [0]]), normal(4, 3)
NEWEST = {
    "window": node(25, "Attention", *HEADS, left_window_size=1, right_window_size=2),
    "window past the keys": node(25, "Attention", HEADS[1], *HEADS[:1] * 2, left_window_size=0),
    "window in a padded cache": node(
        25, "Attention", *HEADS, None, None, None, [6, 3], right_window_size=1
    ),
    "signed shift": node(
        28, "BitShift", codes(np.int16, 20), np.arange(-2, 18, dtype=np.int16), direction="RIGHT"
    ),
    "blocks": node(28, "SpaceToDepth", normal(1, 2, 4, 6), blocksize=2, mode="CRD"),
    "swiglu": node(28, "SwiGLU", X, X[::-1].copy(), alpha=0.7),
    "geglu": node(29, "GeGLU", X, X[::-1].copy(), approximate="tanh"),
    "gemm of a batch": node(29, "Gemm", X, Weight(normal(5, 3)), normal(4, 1), transA=1, transB=1),
    "gemm of a vector": node(29, "Gemm", GAIN, X[0], X[1, 0], alpha=0.5, beta=2.0, transA=1),
    "experts": node(
        29, "GroupedMatMul", X[0], Weight(normal(5, 4, 6)), [[4, 0], [0, 0], [1, 4]], normal(5, 6)
    ),
    "experts as an input": node(29, "GroupedMatMul", X[0], X, int32([[1], [0], [1]]), transB=1),
    "log-sum-exp of prefixes": node(29, "LogCumSumExp", normal(2, 37, 3, scale=60), axis=1),
    "mean of slices": node(29, "ScatterND", *SCATTERED, reduction="mean"),
    "mean of integers": node(
        29, "ScatterElements", [-7, 2, 5], [0, 0, 2], [1, 1, -8], reduction="mean"
    ),
    "dilated state": node(
        29, "CausalConvWithState", X, Weight(normal(3, 1, 3)), outputs="y,state", dilation=3
    ),
    "hamming": node(29, "HammingWindow", 9),
    "hamming of old": node(17, "HammingWindow", 9),
    "pack": node(29, "Pack", codes(np.uint8, 13, 2) % 5, radix=5, group_size=3, axis=0),
    "unpack": node(29, "Unpack", codes(np.uint32, 2, 3), 13, bits=7),
}


@pytest.mark.parametrize("case", NEWEST)
def test_newest_form(case):
    """Against ONNX's evaluator, also where sizes are unknown at load, and once written."""
    new = NEWEST[case]
    expected = ReferenceEvaluator(new.model()).run(None, new.feeds)
    new.check(expected)
    written = new.written()
    assert written.opset_import[0].version == new.version
    assert_close(ReferenceEvaluator(written).run(None, new.feeds), expected)


# The elements and bytes of a block.
GGUF = {
    "q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22),
    "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110),
    "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292),
    "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq2_0": (256, 66), "mxfp4": (32, 17),
}  # fmt: skip


@pytest.mark.parametrize("name", GGUF)
def test_packed_weights(name):
    elements, size = GGUF[name]
    payload = Weight(codes(np.uint8, 16 * size))
    packed = node(29, "DequantizePacked", payload, format=f"gguf:{name}", shape=[8, 2 * elements])
    with np.errstate(all="ignore"):  # Random bytes make some scales infinite.
        [expected] = ReferenceEvaluator(packed.model()).run(None, {})
    for mode in MODES:
        np.testing.assert_allclose(packed.run(mode)[0], expected, 1e-6)


def test_a_file_of_opset_28_has_ir_version_14():
    assert node(28, "Neg", X).written().ir_version == 14


def test_an_old_window_keeps_its_coefficients_in_a_newer_file(tmp_path):
    """A function brings its own opset, and the file gets the highest."""
    model = onnx.parser.parse_model("""
        <ir_version: 14, opset_import: ["": 29, "my": 1]>
        g (float[9] x) => (float[9] y) { w = my.Window(x) y = Mul(x, w) }
        <domain: "my", opset_import: ["": 17]>
        Window (x) => (w) { n = Size(x) w = HammingWindow(n) }""")
    feeds = {"x": np.ones(9, np.float32)}
    with pytest.warns(UserWarning, match="one sample"):
        result = narrowcast.convert(model.SerializeToString(), [feeds], budget=5e-6, keep=["*"])
    expected = [(25 - 21 * np.cos(np.arange(9, dtype=np.float32) * 2 * np.pi / 9)) / 46]
    assert_close(run(model, feeds), expected)
    result.save(tmp_path / "newer.onnx")
    assert_close(run(onnx.load(tmp_path / "newer.onnx"), feeds), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", ["Log1p", "Expm1"])
def test_small_results_keep_their_digits(op, dtype):
    sizes = np.geomspace(1e-30, 0.99, 200)
    x = np.concatenate([sizes, -sizes, 80 * sizes]).astype(dtype)
    for mode in MODES:
        expected = getattr(np, op.lower())(x.astype(float))
        np.testing.assert_allclose(node(29, op, x).run(mode)[0], expected, 8 * np.finfo(dtype).eps)


def test_the_logarithm_of_a_near_certainty_keeps_its_digits():
    gaps = np.linspace(0, 60, 61, dtype=np.float32)
    x = np.stack([np.zeros_like(gaps), -gaps, -gaps], 1)
    for mode in MODES:
        [y] = node(13, "LogSoftmax", x).run(mode)
        np.testing.assert_allclose(y[:, 0], -np.log1p(2 * np.exp(-gaps.astype(float))), 2e-6)


REFUSALS = {
    "opset 28 has no such operator": node(28, "Log1p", X),
    "input 0 must be a matrix": node(28, "Gemm", X, X[0], transB=1),
    "'mean' needs opset 29": node(28, "ScatterElements", [1], [0], [1], reduction="mean"),
    "must name a group, but one is -1": node(29, "GroupedMatMul", X[0], X, [[-1]] * 3, transB=1),
    "count must fit the words": node(29, "Unpack", codes(np.uint8, 3), 4, bits=8),
    "either bits, or radix": node(29, "Pack", codes(np.uint8, 3), bits=2, radix=3),
    "'gguf:iq1_s' is not supported": node(
        29, "DequantizePacked", codes(np.uint8, 50), format="gguf:iq1_s", shape=[256]
    ),
    "the crop needs 7": node(7, "Crop", IMAGE, border=[0, 4, 0, 3]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(narrowcast.Error, match=message):
        REFUSALS[message].run()
