"""Each way in which fast mode runs a convolution, against ONNX Runtime."""

import json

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
    "eleven taps": ("pads=[5,5]", (1, 40, 203), (48, 40, 11)),
    "a large square": ("pads=[2,2,2,2]", (1, 33, 9, 31), (40, 33, 5, 5)),
    "a volume": ("pads=[1,1,1,1,1,1]", (1, 32, 4, 15, 14), (40, 32, 3, 3, 3)),
    "few channels": ("pads=[1,1,1,1]", (1, 17, 40, 43), (16, 17, 3, 3)),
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


@pytest.mark.parametrize(
    ("attributes", "size", "kernel"),
    [
        ("dilations=[3], pads=[9,9]", (131,), (7,)),
        ("dilations=[16], pads=[32,0]", (70,), (3,)),
        ("dilations=[2,3], pads=[2,3,2,3]", (23, 37), (3, 3)),
        ("dilations=[2,1,2], strides=[2,1,1]", (7, 14, 21), (2, 3, 3)),
    ],
)
def test_dilated_tiles_interleave(attributes, size, kernel):
    feeds = {"x": normal(2, 64, *size)}
    feeds["x"][0, ..., 5:14] = 0
    body = f"c = Conv<{attributes}>(x, w, b) n = Sin(c) y = Add(c, n)"
    weights = {"w": normal(70, 64, *kernel, scale=0.05), "b": normal(70)}
    assert_right_on_any_threads(build(body, feeds, **weights), feeds)


@pytest.mark.parametrize("odd", [np.inf, np.nan])
def test_what_is_not_finite_reaches_only_the_pixels_that_read_it(odd):
    feeds = {"x": normal(1, 64, 16, 16)}
    feeds["x"][0, 5, 7, 7] = odd
    body = "r = Neg(x) c = Conv<pads=[1,1,1,1]>(x, w) y = Add(c, r)"
    assert_agrees(build(body, feeds, w=normal(64, 64, 3, 3)), feeds, ["fast"])


def direct(attributes, x, w):
    """The convolution in float64, for attributes that are only pads."""
    pads, axes = json.loads(attributes.removeprefix("pads=")), tuple(range(2, w.ndim))
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), *np.reshape(pads, (2, -1)).T])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], axes)
    summed = np.tensordot(windows, w, ([1, *range(w.ndim, windows.ndim)], [1, *axes]))
    return np.moveaxis(summed, -1, 1)


def assert_like_a_direct_sum(attributes, x, w, is_sparse=False):
    """Each result is held to the size of its own window, so a blank one must give zero.

    The method mixes a channel's taps, so only in a sparse filter does a small one count as small.
    """
    peaks = abs(w).max(tuple(range(2, w.ndim)), keepdims=True)
    sizes = abs(w) if is_sparse else np.broadcast_to(peaks, w.shape)
    model = build(f"y = Conv<{attributes}>(x, w)", {"x": x}, w=w)
    got, again = (session(model, threads=threads).run(None, {"x": x})[0] for threads in (1, 3))
    np.testing.assert_array_equal(got, again)
    excess = abs(got - direct(attributes, x, w)) - 2e-5 * direct(attributes, abs(x), sizes)
    assert excess.max() <= 0


@pytest.mark.parametrize("kind", ["blank", "faint", "sentinel", "dots", "fading"])
@pytest.mark.parametrize("case", WINOGRAD)
def test_winograd_keeps_what_a_direct_sum_keeps(case, kind):
    attributes, shape, w = WINOGRAD[case]
    x, axis = normal(*shape), 2 + np.argmax(w[2:])
    lines = np.moveaxis(x, axis, 0)
    if kind in ("blank", "faint"):
        lines[1 : 2 + len(lines) // 2] *= 0 if kind == "blank" else 1e-6
    if kind == "sentinel":
        lines[2::9, :, -1] = 1e9
    if kind == "dots":
        x *= normal(1, 1, *shape[2:], seed=1) > 1.3
    if kind == "fading":
        lines *= np.expand_dims(30.0 ** -(np.arange(len(lines)) % 12), tuple(range(1, x.ndim)))
    assert_like_a_direct_sum(attributes, x, normal(*w))


def test_winograd_weighs_channels_by_their_weights():
    x, w = normal(1, 64, 16, 16), normal(64, 64, 3, 3)
    x[:, 0], w[:, 0] = x[:, 0] * 1e9, w[:, 0] / 1e9
    x[0, 1, 6, 6] = 1e9
    assert_like_a_direct_sum("pads=[1,1,1,1]", x, w)


@pytest.mark.parametrize("kind", ["diagonal", "blocks", "one tap", "positive"])
def test_sparse_filters_keep_exact_zeros(kind):
    x, w = np.maximum(normal(1, 64, 16, 16), 0), normal(64, 64, 3, 3)
    if kind in ("diagonal", "blocks"):
        groups = 64 if kind == "diagonal" else 2
        w *= np.kron(np.eye(groups), np.ones([64 // groups] * 2))[:, :, None, None]
        x[:, :32, 3:10, 3:10] = 0
    if kind == "one tap":
        w[:, :, :2], x[:, :, ::3] = 0, 0
    if kind == "positive":
        w, x = np.maximum(w, 0), x * (x > 2.8)
    assert_like_a_direct_sum("pads=[1,1,1,1]", x, w, is_sparse=True)


def test_positive_filters_that_skip_one_channel_keep_exact_zeros():
    x, w = np.zeros((1, 128, 16, 16), np.float32), abs(normal(128, 128, 3, 3))
    x[:, :, 6:9, 6:9], x[:, 0], w[:64, 0] = abs(normal(1, 128, 3, 3)), 1, 0
    assert_like_a_direct_sum("pads=[1,1,1,1]", x, w, is_sparse=True)


@pytest.mark.parametrize("skipped", [0, 1e-7])
@pytest.mark.parametrize("case", WINOGRAD)
def test_filters_of_both_signs_that_skip_channels_keep_exact_zeros(case, skipped):
    attributes, shape, w = WINOGRAD[case]
    x, w = normal(*shape) * (normal(1, 1, *shape[2:], seed=1) > 1), normal(*w)
    x[:, -3:], w[::5, -3:] = 1, skipped * w[::5, -3:]
    assert_like_a_direct_sum(attributes, x, w)


@pytest.mark.parametrize("size", [1e-4, 1e-9])
@pytest.mark.parametrize("kind", ["one tap", "one channel", "skips"])
def test_a_tiny_filter_keeps_exact_zeros(kind, size):
    x, w = normal(1, 64, 16, 16), normal(64, 64, 3, 3)
    w[7] *= size
    if kind == "one tap":
        w[7, :, :2], x[:, :, ::3] = 0, 0
    else:
        first = 1 if kind == "one channel" else 60
        w[7, first:], x[:, :first, 3:10, 3:10] = 0, 0
    assert_like_a_direct_sum("pads=[1,1,1,1]", x, w, is_sparse=kind == "one tap")


def test_dead_filters_and_scattered_zeros_leave_winograd_in_use():
    x, w = np.maximum(normal(1, 64, 16, 16), 0), normal(64, 64, 3, 3, scale=0.05)
    w[::3] *= 3e-7
    w[1::3] *= normal(21, 64, 1, 1) > -1

    def result(w):
        body = "f = Cast<to=1>(w) y = Conv<pads=[1,1,1,1]>(x, f)"
        return run(build(body, {"x": x}, w=w.astype(np.float16)), {"x": x})[0][:, 2]

    # The methods round differently. A filter with one tap makes the layer take the direct one.
    dense, sparse = normal(*w.shape, seed=1), w.copy()
    dense[2], sparse[5, :, 1:] = w[2], 0
    assert np.mean(result(w) == result(dense)) > 0.99
    assert np.mean(result(w) == result(sparse)) < 0.5


def test_a_pixel_that_is_done_again_gets_its_whole_epilogue():
    feeds = {"x": normal(2, 64, 17, 18), "r": normal(2, 70, 17, 18)}
    feeds["x"][:, :, 3:9, 5:] = 0
    body = "c = Conv<pads=[1,1,1,1]>(x, w, b) s = Add(c, r) y = Relu(s)"
    assert_right_on_any_threads(build(body, feeds, w=normal(70, 64, 3, 3), b=normal(70)), feeds)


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
