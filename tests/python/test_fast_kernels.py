"""Fast mode's general kernels against strict mode's plain ones, in each layout and around the sizes
of a vector and of a block. The tests of single operators hold both to ONNX Runtime."""

import json

import numpy as np
import pytest

from support import assert_agrees, assert_close, build, codes, command, normal, run, save

# How an operand reaches the node: as it is, with its last axis first in memory, and with gaps.
LAYOUTS = {
    "dense": (lambda x: x, "{0} = Identity({0}_given)"),
    "transposed": (lambda x: np.moveaxis(x, -1, 0).copy(), "{0} = Transpose<perm={1}>({0}_given)"),
    "stepped": (lambda x: np.repeat(x, 2, -1), "{0} = Slice({0}_given, z_, far_, last_, two_)"),
}


def check(body, feeds, layout="dense", outputs="y", tolerance=2e-6, **weights):
    lay_out, node = LAYOUTS[layout]
    nodes = (node.format(name, [*range(1, x.ndim), 0]) for name, x in feeds.items())
    given = {f"{name}_given": lay_out(x) for name, x in feeds.items()}
    weights |= {"z_": [0], "far_": [1 << 40], "last_": [-1], "two_": [2]}
    model = build(f"{' '.join(nodes)} {body}", given, outputs, opset=19, **weights)
    assert_close(run(model, given), run(model, given, "strict"), tolerance=tolerance)


def with_specials(x):
    x.flat[::7] = np.resize([np.nan, np.inf, -np.inf, 0, -0.0, 1], x.flat[::7].size)
    return x


BROADCASTS = [
    ((3, 700), (700,)),
    ((3, 700), (3, 1)),
    ((90, 1), (1, 37)),
    ((400, 3), (3,)),
    ((400, 3), (400, 1)),
    ((5, 30, 2, 9), (30, 1, 9)),
    ((2, 9001), (1,)),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("first", "second"), BROADCASTS)
def test_a_chain_of_several_types(first, second, layout):
    body = """g = Greater(a, b) n = IsNaN(a) t = Not(n) k = And(g, t) w = Where(k, a, b)
        i = Cast<to=7>(w) m = Mod(i, seven) e = Equal(m, j) c = Cast<to=1>(e) y = Add(c, w)"""
    feeds = {"a": with_specials(normal(*first, scale=50)), "b": normal(*second, scale=50)}
    check(body, feeds | {"j": codes(np.int8, *second).astype(np.int64) % 7}, layout, seven=7)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
@pytest.mark.parametrize(
    "op", ["Div", "Mod", "Mod<fmod=1>", "Mul", "Sub", "Max", "BitwiseXor", "GreaterOrEqual"]
)
@pytest.mark.parametrize("small", [False, True])
def test_integers(op, dtype, small):
    a, b = codes(dtype, 40, 33), codes(dtype, 33)
    if small:
        a, b = a.astype(np.int16).astype(dtype), b.astype(np.int8).astype(dtype)
    else:
        a[0], b[:3] = np.iinfo(dtype).min, np.array(-1).astype(dtype)
    check(f"y = {op}(a, b)", {"a": a, "b": np.where(b == 0, 3, b).astype(dtype)})


@pytest.mark.parametrize(
    "op", ["Sin(x)", "Cos(x)", "Atan(x)", "Sign(x)", "Cast<to=6>(x)", "Cast<to=2>(x)"]
)
def test_functions_over_all_sizes(op):
    x = with_specials(normal(3000) * np.logspace(-30, 30, 3000, dtype=np.float32))
    check(f"y = {op}", {"x": x})


@pytest.mark.parametrize("exponent", [1.7, -0.3, 4, -3, 0, 7.9, 30.5])
def test_powers_are_accurate_for_each_element(exponent):
    sizes = np.logspace(-38, 38, 4000, dtype=np.float32)
    x = np.concatenate([sizes, -sizes, with_specials(sizes.copy())])
    (y,) = run(build("y = Pow(x, p)", {"x": x}, p=np.float32(exponent)), {"x": x})
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float64) ** float(np.float32(exponent))).astype(np.float32)
    np.testing.assert_allclose(y, expected, rtol=1e-6, atol=1e-44)


def test_powers_that_fp32_holds_are_exact():
    roots, counts = np.mgrid[1:17, 0:6]
    model = build("y = Pow(x, p)", dict.fromkeys("xp", np.float32(roots)))
    for x, p, expected in (
        (-roots, counts, (-roots) ** counts),
        (roots**2, counts / 2, roots**counts),
    ):
        np.testing.assert_array_equal(
            run(model, {"x": np.float32(x), "p": np.float32(p)})[0], expected
        )


def test_a_sine_keeps_the_sign_of_zero():
    feeds = {"x": np.full(40, -0.0, np.float32)}
    assert np.signbit(run(build("y = Sin(x)", feeds), feeds)[0]).all()


@pytest.mark.parametrize("mode", ["fast", "strict"])
def test_a_diagonal_may_be_any_distance_away(mode):
    feeds = {"x": np.ones((4, 4), np.float32)}
    assert not run(build("y = Trilu(x, k)", feeds, k=2**63 - 1), feeds, mode)[0].any()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantisation_by_channel(dtype, layout):
    x, scale = with_specials(normal(2, 5, 70)), np.float32([0.01, 0.5, 0.02, 1e-6, 0.25])
    body = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
    check(body, {"x": x}, layout, "q, y", s=scale, z=codes(dtype, 5))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(2, 6, 5, 7), (1, 70, 31, 33), (3, 8, 2), (1, 4, 9000)])
@pytest.mark.parametrize("offset", [0, 300])
def test_norms_over_several_axes(shape, offset, layout):
    x, gains = normal(*shape) + offset, normal(shape[1])
    body = "n = InstanceNormalization(x, g, g) y = LayerNormalization<axis=1>(n, one)"
    ones = np.ones(shape[1:], np.float32)
    check(body, {"x": x}, layout, tolerance=2e-6 * (2 + offset), g=gains, one=ones)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize("columns", [130, 1100])
def test_a_few_rows_by_many_columns(rows, columns, layout):
    weights = {"w": normal(37, columns), "b": normal(columns), "c": normal(1, columns, seed=1)}
    body = "p = Gemm(x, w, b) r = Add(p, c) y = Relu(r)"
    check(body, {"x": normal(rows, 37)}, layout, **weights)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("node", "indices", "updates"),
    [
        ("Gather<axis=0>(x, i)", (4, 3), None),
        ("Gather<axis=2>(x, i)", (50,), None),
        ("GatherElements<axis=1>(x, i)", (5, 20, 37), None),
        ("GatherND<batch_dims=1>(x, i)", (6, 4, 1), None),
        ("GatherND(x, i)", (30, 3), None),
        ("ScatterElements<axis=2>(x, i, u)", (6, 7, 50), (6, 7, 50)),
        ('ScatterElements<axis=0, reduction="max">(x, i, u)', (9, 7, 40), (9, 7, 40)),
        ('ScatterND<reduction="add">(x, i, u)', (900, 2), (900, 40)),
        ("ScatterND(x, i, u)", (90, 1), (90, 7, 40)),
    ],
)
def test_gathers_and_scatters(node, indices, updates, layout):
    feeds = {"x": normal(6, 7, 40), "i": codes(np.int8, *indices).astype(np.int64) % 12 - 6}
    check(f"y = {node}", feeds | ({"u": normal(*updates)} if updates else {}), layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("flag", [0, 1])
def test_scans_and_extremes(axis, flag, layout):
    x = np.round(normal(3, 37, 150, scale=3))
    body = f"""y = CumSum<exclusive={flag}>(x, axis)
        r = CumSum<reverse=1, exclusive={flag}>(x, axis)
        a = ArgMax<axis={axis}, select_last_index={flag}>(s) l = LogSoftmax<axis={axis}>(x)
        b = ArgMin<axis={axis}, select_last_index={flag}, keepdims=0>(s)"""
    check(body, {"x": x, "s": with_specials(x.copy())}, layout, "y, r, a, b, l", axis=axis)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    ("length", "k"), [(1, 1), (9, 9), (70, 3), (300, 10), (300, 200), (9000, 17)]
)
@pytest.mark.parametrize("kind", ["distinct", "ties", "specials"])
def test_top_k(kind, length, k, largest):
    x = normal(4, length)
    x = {"distinct": x, "ties": np.round(x), "specials": with_specials(x.copy())}[kind]
    check(f"y, i = TopK<largest={largest}>(x, k)", {"x": x}, outputs="y, i", k=[k])


@pytest.mark.parametrize("layout", ["dense", "transposed"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "scales",
    [[1, 1, 2, 2], [1, 1, 0.6, 0.7], [1, 1, 1, 0.2], [1, 2, 1, 1.5], [1, 1, 3, 1], [1] * 4],
)
@pytest.mark.parametrize("width", [5, 45])
def test_resize(width, scales, mode, layout):
    body = f'y = Resize<mode="{mode}">(x, , scales)'
    check(body, {"x": normal(2, 3, 9, width)}, layout, scales=np.float32(scales))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize(
    ("image", "points"),
    [((3, 20, 31), (25, 23)), ((19, 6, 5), (3, 7)), ((9, 1, 40), (1, 3)), ((1, 2, 1), (1, 9))],
)
def test_grids(image, points, align, padding, layout):
    grid = normal(2, *points, 2)
    grid[0, 0, :3] = [[np.nan, 0], [np.inf, 0.5], [0.1, -1e30]]
    if align and 1 in image[1:]:  # Infinity times an extent of zero has no place.
        grid[0, 0, 1, 0] = 9
    body = f'y = GridSample<padding_mode="{padding}", align_corners={align}>(x, g)'
    check(body, {"x": normal(2, *image), "g": grid}, layout)


@pytest.mark.parametrize("op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,"])
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((2, 3, 9, 41), "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1"),
        ((1, 2, 7, 19), "kernel_shape=[5,2], dilations=[1,3], pads=[2,0,2,1]"),
        ((2, 3, 100), "kernel_shape=[3], strides=[3]"),
        ((1, 2, 4, 5, 6), "kernel_shape=[2,2,2], strides=[2,2,2]"),
    ],
)
def test_pools_of_planes(shape, window, op):
    x = normal(*shape)
    x.flat[[0, 77, 150]] = np.inf, np.nan, -np.inf
    check(f"y = {op}{window}>(x)", {"x": x})


@pytest.mark.parametrize(
    ("shape", "taps", "attributes"),
    [
        ((2, 10, 33), (12,), "strides=[2], pads=[5,5]"),
        ((1, 10, 7, 9), (3, 4), "strides=[2,3], pads=[1,0,0,2], output_padding=[1,2]"),
        ((1, 10, 3, 4), (2, 2), 'strides=[2,1], auto_pad="SAME_UPPER"'),
    ],
)
def test_depthwise_transposed_convolutions(shape, taps, attributes):
    body = f"y = ConvTranspose<group=10, {attributes}>(x, w, b)"
    check(body, {"x": normal(*shape)}, w=normal(10, 1, *taps), b=normal(10))


@pytest.mark.parametrize(("group", "side"), [(1, 7), (1, 40), (2, 9), (16, 9)])
def test_convolutions_with_fed_weights(group, side):
    feeds = {"x": normal(1, 16, side, side), "w": normal(16, 16 // group, 3, 3), "b": normal(16)}
    check(f"y = Conv<group={group}, pads=[1,1,1,1]>(x, w, b)", feeds, tolerance=2e-5)


def test_integer_filters_far_from_their_zero_point():
    weights = {"w": codes(np.uint8, 5, 6, 3, 3), "z": np.uint8(9), "zs": codes(np.uint8, 5)}
    check(
        "y = ConvInteger<pads=[1,1,1,1]>(x, w, z, zs)",
        {"x": codes(np.uint8, 2, 6, 8, 9)},
        **weights,
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("rows", "columns"), [(4, 8), (5, 17), (21, 31), (33, 70)])
def test_batches_of_small_products(rows, columns, layout):
    check("y = MatMul(a, b)", {"a": normal(3, rows, 13), "b": normal(3, 13, columns)}, layout)


def test_none_of_them_borrows_a_reference_kernel(tmp_path):
    body = """r = Resize<mode="linear">(x, , scales) p = MaxPool<kernel_shape=[2,2]>(r) s = Sin(p)
        c = CumSum(s, axis) t = Trilu(c) v, i = TopK(t, k) g = GatherElements<axis=3>(t, i)
        m = Less(g, v) w = Where(m, g, v) j = Concat<axis=0>(w, w)
        l = LogSoftmax(j) y = ArgMax(l)"""
    model = build(body, {"x": normal(2, 3, 9, 9)}, scales=np.float32([1, 1, 2, 2]), axis=2, k=[4])
    words = "--profile", "--seconds", 0, "--json"
    profile = json.loads(command("bench", save(model, tmp_path / "m.onnx"), *words).stdout)[
        "profile"
    ]
    assert len(profile) >= 9
    assert not [node["node"] for node in profile if node["reference_kernel"]]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])
@pytest.mark.parametrize(
    "shape", [(2, 131), (131, 3), (3, 17), (5, 7), (9, 33), (16, 16), (150, 67), (1, 700)]
)
def test_transposes_of_every_width(shape, dtype):
    x = np.arange(2 * np.prod(shape)).reshape(2, *shape).astype(dtype)
    (y,) = run(build("y = Transpose<perm=[0,2,1]>(x)", {"x": x}), {"x": x})
    np.testing.assert_array_equal(y, x.transpose(0, 2, 1))


def test_an_operand_that_lies_across_the_others():
    feeds = {"a": normal(3, 70, 45), "b": normal(3, 45, 70, seed=1)}
    (y,) = run(build("t = Transpose<perm=[0,2,1]>(b) y = Sub(a, t)", feeds), feeds)
    np.testing.assert_array_equal(y, feeds["a"] - feeds["b"].transpose(0, 2, 1))


@pytest.mark.parametrize(("first", "second"), BROADCASTS)
def test_fused_steps_round_as_their_parts_do(first, second):
    a, b = with_specials(normal(*first)), normal(*second, seed=1)
    a = np.broadcast_to(a, np.broadcast_shapes(first, second)).copy()
    model = build("p = Mul(a, b) y = Add(b, p) z = PRelu(a, b)", {"a": a, "b": b}, "y, z")
    y, z = run(model, {"a": a, "b": b})
    np.testing.assert_array_equal(y, a * b + b)
    np.testing.assert_array_equal(z, np.where(a < 0, a * b, a))


@pytest.mark.parametrize("start", ["c = Identity(x)", "c = Conv(x, w)"])
@pytest.mark.parametrize("groups", [1, 4, 24])
@pytest.mark.parametrize("back", ["s = Shape(c)", "s = Identity(sizes)", "s = Identity(others)"])
def test_group_norms_as_pytorch_writes_them(start, groups, back):
    x = normal(2, 24, 9, 11) + 5
    body = f"""{start} r = Reshape(c, split) n = InstanceNormalization(r, a, b) {back}
        u = Reshape(n, s) m = Mul(u, g) y = Add(m, g)"""
    weights = {"split": [0, groups, -1], "sizes": x.shape, "others": [2, 24, 11, 9]}
    weights |= {"a": normal(groups), "b": normal(groups, seed=1), "g": normal(24, 1, 1)}
    assert_agrees(build(body, {"x": x}, w=normal(24, 24, 1, 1), **weights), {"x": x}, ["fast"])


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean<keepdims=0>"])
@pytest.mark.parametrize("shape", [(7,), (300, 3), (2, 5, 256), (2, 257)])
@pytest.mark.parametrize("table", ["t = Identity(f)", "t = DequantizeLinear(q, s, z)"])
def test_bags_of_rows(op, shape, table):
    feeds = {"i": codes(np.int8, *shape).astype(np.int64)}
    weights = {"f": normal(128, 37), "q": codes(np.uint8, 128, 37), "s": 0.1, "z": np.uint8(99)}
    body = f"{table} g = Gather(t, i) y = {op}(g, axes)"
    model = build(body, feeds, opset=18, axes=[len(shape) - 1], **weights)
    assert_agrees(model, feeds, ["fast"])
    with pytest.raises(ValueError, match=r"Gather.*index 128 is out of range"):
        run(model, {"i": np.full(shape, 128)})


@pytest.mark.parametrize("length", [1, 20, 61, 67, 400, 512])
@pytest.mark.parametrize("parts", [1, 2])
def test_fourier_transforms_of_many_rows(length, parts):
    x = normal(37, 300, parts)
    signal = x[..., 0] + 1j * x[..., -1] * (parts - 1)
    for attributes, formula in (("", np.fft.fft), ("<inverse=1>", np.fft.ifft)):
        (y,) = run(build(f"y = DFT{attributes}(x, n)", {"x": x}, n=length), {"x": x})
        expected = formula(signal.astype(complex), length)
        assert_close([y], [np.stack([expected.real, expected.imag], -1, dtype="f")], tolerance=1e-6)


def test_a_real_signal_has_real_ends_to_its_spectrum():
    x = normal(1, 900, 1)
    model = build("y = STFT(x, step, w)", {"x": x}, step=5, w=np.hanning(20).astype("f"))
    for mode in ("fast", "strict"):
        assert not run(model, {"x": x}, mode)[0][..., [0, 10], 1].any()


@pytest.mark.parametrize("scale", [0.1, 0.0231, 1 - 2**-24, 3e-20, 7e30, -0.3])
def test_quantisation_beside_every_tie(scale):
    scale = np.float32(scale)
    ties = (np.arange(-130, 130, dtype=np.float32) + 0.5) * scale
    x = (ties.view(np.int32) + np.arange(-3, 4, dtype=np.int32)[:, None]).view(np.float32)
    x[0, :2] = np.inf, -np.inf
    model = build("y = QuantizeLinear(x, s, z)", {"x": x}, s=scale, z=np.int8(1))
    np.testing.assert_array_equal(
        run(model, {"x": x})[0], np.clip(np.rint(x / scale) + 1, -128, 127)
    )


@pytest.mark.parametrize(
    ("attributes", "size", "kernel"),
    [
        ("strides=[8], pads=[4,4]", (21,), (16,)),
        ("strides=[3], output_padding=[2], pads=[5,0]", (9,), (9,)),
        ("strides=[2,2]", (5, 7), (2, 2)),
        ("strides=[2,1], pads=[1,0,2,1], output_padding=[1,0]", (5, 7), (4, 3)),
        ("strides=[2,3,1], pads=[0,1,0,1,1,0]", (3, 4, 5), (4, 3, 2)),
    ],
)
def test_transposed_convolutions_whose_strides_divide_the_kernel(attributes, size, kernel):
    feeds = {"x": normal(2, 6, *size)}
    body = f"y = ConvTranspose<{attributes}>(x, w, b)"
    assert_agrees(build(body, feeds, w=normal(6, 5, *kernel), b=normal(5)), feeds, ["fast"])


@pytest.mark.parametrize("op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
@pytest.mark.parametrize(
    ("window", "shape"),
    [
        ("kernel_shape=[31], pads=[15, 15]", (1, 1, 5003)),
        ("kernel_shape=[4], strides=[3], pads=[2, 1], dilations=[2]", (2, 3, 4000)),
        ("kernel_shape=[2], strides=[2]", (1, 2, 2048)),
        ("kernel_shape=[2, 3], pads=[1, 1, 0, 1]", (1, 2, 5, 1500)),
    ],
)
def test_pools_of_a_few_long_lines(op, window, shape):
    feeds = {"x": normal(*shape)}
    assert_agrees(build(f"y = {op}{window}>(x)", feeds, opset=19), feeds, ["fast"])


@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 4, 9, 7), 1), ((37, 3), -1), ((8, 5), 0), ((1,), 0)]
)
def test_softmax_over_a_few_classes(shape, axis):
    feeds = {"x": normal(*shape, scale=30)}
    feeds["x"].flat[1:2] = -np.inf
    assert_agrees(build(f"y = Softmax<axis={axis}>(x)", feeds), feeds, ["fast"])
