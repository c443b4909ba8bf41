"""Each way in which fast mode runs a convolution, against ONNX Runtime."""

import numpy as np
import pytest

from support import assert_agrees, assert_close, build, codes, normal, peer, run, session

WINOGRAD = {
    "4x4 tiles": ("pads=[1,1,1,1]", (2, 48, 21, 18), (70, 48, 3, 3)),
    "2x2 tiles": ("pads=[1,1,1,1]", (1, 130, 6, 6), (150, 130, 3, 3)),
    "uneven padding": ("pads=[0,3,2,0]", (1, 64, 17, 9), (64, 64, 3, 3)),
    "many batches": ("pads=[1,1,1,1]", (3, 32, 60, 61), (33, 32, 3, 3)),
    "three taps": ("pads=[1,1]", (2, 65, 101), (70, 65, 3)),
    "five taps": ("pads=[4,0]", (1, 64, 99), (66, 64, 5)),
    "seven taps": ("pads=[3,3]", (1, 96, 75), (96, 96, 7)),
    "a column": ("pads=[0,0,0,0]", (2, 64, 50, 1), (64, 64, 5, 1)),
    "columns": ("pads=[1,0,1,0]", (1, 64, 30, 5), (64, 64, 3, 1)),
    "rows": ("pads=[0,2,0,2]", (1, 64, 5, 30), (64, 64, 1, 5)),
}


def assert_right_on_any_threads(model, feeds):
    results = [session(model, threads=threads).run(None, feeds) for threads in (1, 2, 3)]
    assert_close(results[0], peer(model).run(None, feeds))
    for other in results[1:]:
        np.testing.assert_array_equal(other[0], results[0][0])


@pytest.mark.parametrize("stored", [np.float32, np.float16])
@pytest.mark.parametrize("case", WINOGRAD)
def test_winograd(case, stored):
    attributes, x, w = WINOGRAD[case]
    body = f"f = Cast<to=1>(w) c = Conv<{attributes}>(x, f, b) y = Relu(c)"
    feeds = {"x": normal(*x)}
    assert_right_on_any_threads(
        build(body, feeds, w=normal(*w).astype(stored), b=normal(w[0])), feeds
    )


@pytest.mark.parametrize("odd", [np.inf, np.nan])
def test_what_is_not_finite_reaches_only_the_pixels_that_read_it(odd):
    feeds = {"x": normal(1, 64, 16, 16)}
    feeds["x"][0, 5, 7, 7] = odd
    body = "r = Neg(x) c = Conv<pads=[1,1,1,1]>(x, w) y = Add(c, r)"
    assert_agrees(build(body, feeds, w=normal(64, 64, 3, 3)), feeds, ["fast"])


@pytest.mark.parametrize("channels", [64, 96, 128])
@pytest.mark.parametrize("weights", ["random", "alternating", "heavy"])
def test_integer_winograd_is_exact(channels, weights):
    x, w = codes(np.uint8, 2, channels, 23, 26), codes(np.int8, 70, channels, 3, 3)
    if weights == "alternating":  # The largest values that the transforms can make.
        x, w = 255 * (x % 2), np.where(w % 2, 127, -128).astype(np.int8)
    if weights == "heavy":  # Sums on either side of what the method can tell apart.
        x, w = np.full_like(x, 255), np.full_like(w, -128)
    padded = np.pad(x.astype(np.int64) - 9, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows, w.astype(np.int64), optimize=True)
    model = build("y = ConvInteger<pads=[1,1,1,1]>(x, w, z)", {"x": x}, w=w, z=np.uint8(9))
    np.testing.assert_array_equal(run(model, {"x": x})[0], expected)


@pytest.mark.parametrize("channels", [5, 83])
@pytest.mark.parametrize(
    ("attributes", "size", "kernel"),
    [
        ("pads=[1,1,1,1]", (9, 27), (3, 3)),
        ("pads=[0,1,2,0], strides=[2,2]", (12, 41), (3, 3)),
        ("pads=[2,2,2,2], strides=[2,1]", (2, 30), (5, 5)),
        ("pads=[2,2,2,2], strides=[1,2]", (7, 44), (5, 5)),
        ("pads=[3,3,3,3]", (7, 7), (7, 7)),
        ("pads=[4,12,4,12]", (3, 3), (3, 3)),
        ("pads=[2,3,2,3], dilations=[2,3], strides=[1,3]", (9, 40), (3, 4)),
        ("pads=[15,15]", (50,), (31,)),
        ("pads=[1,1,1,1,1,1], strides=[2,1,1]", (5, 4, 11), (3, 2, 3)),
    ],
)
def test_depthwise(attributes, size, kernel, channels):
    feeds = {"x": normal(2, channels, *size)}
    body = f"y = Conv<group={channels}, {attributes}>(x, w)"
    assert_right_on_any_threads(build(body, feeds, w=normal(channels, 1, *kernel)), feeds)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("first", [(72, 3, 3, 3), (72, 9, 1, 1)])
@pytest.mark.parametrize(
    "second",
    [
        "Conv<group=72, pads=[1,1,1,1]>(r, d)",
        "Conv<group=72, strides=[2,2], pads=[0,0,1,1]>(r, d)",
        "Conv<group=72, strides=[5,1], pads=[7,0,9,0]>(r, d)",
        "Conv<group=72, dilations=[6,1]>(r, d)",
        "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r)",
        "MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(r)",
    ],
)
def test_a_large_image_in_bands(second, first, batch):
    feeds = {"x": normal(batch, first[1], 61, 57)}
    body = f"c = Conv(x, w) r = Relu(c) y = {second}"
    assert_right_on_any_threads(build(body, feeds, w=normal(*first), d=normal(72, 1, 3, 3)), feeds)


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("c = MatMul(x, w) y = Add(c, r)", "y"),
        ("c = MatMul(r, w) y = Add(c, r)", "y"),
        ("c = MatMul(x, w) y = Add(c, r)", "y, r"),
        ("v = Transpose(r) c = MatMul(v, w) y = Add(c, r)", "y"),
        ("v = Transpose(r) c = MatMul(x, w) a = Add(c, r) y = Mul(a, v)", "y"),
        ("v = Transpose(x) c = MatMul(r, w) y = Add(c, v)", "y"),
    ],
)
def test_a_residual_is_overwritten_only_if_nothing_else_sees_it(body, outputs):
    feeds = {"x": normal(200, 200)}
    model = build(f"r = Tanh(x) {body}", feeds, outputs, w=normal(200, 200))
    assert_agrees(model, feeds, ["fast"])
    np.testing.assert_array_equal(feeds["x"], normal(200, 200))
