"""Tensor operators against ONNX Runtime: with sizes and ranks unknown, narrowed, and misused."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import narrowcast
from support import (
    MODES,
    assert_agrees,
    assert_close,
    build,
    codes,
    convert,
    error_in_peer,
    normal,
    peer,
    run,
)

IMAGE = (2, 4, 6, 8)
REGIONS = np.float32([[0.3, 1.2, 6.6, 4.9], [-3, -2, 2.5, 9], [4, 4, 4.2, 4.1], [7, 5, 1, 1]])
PLACES = np.int64([[0, -1, 2], [3, 1, 1]])


def case(opset, body, shape=IMAGE, **weights):
    return pytest.param(opset, body, shape, weights, id=f"{opset}: {body}")


def grid(*shape):
    return normal(*shape, scale=1.3, seed=1)


CASES = [
    *(case(17, f"y = {op}(x)") for op in ("Atan", "Sinh", "Cosh", "Asinh", "Selu", "Softsign")),
    *(case(17, f"t = Mul(x, s) y = {op}(t)", s=0.2) for op in ("Tan", "Asin", "Acos", "Atanh")),
    case(17, "t = Add(x, s) y = Acosh(t)", s=6.0),
    case(12, "y = Celu<alpha=0.3>(x)"),
    case(18, "y = Mish(x)"),
    case(24, "y = Swish<alpha=1.7>(x)"),
    case(9, "y = Shrink<lambd=0.0, bias=0.001>(x)"),
    case(10, "y = ThresholdedRelu<alpha=0.01>(x)"),
    case(11, "h = Hardmax<axis=2>(x) y = Mul(h, x)"),
    case(13, "h = Hardmax<axis=1>(x) y = Mul(h, x)"),
    case(21, "y = GroupNormalization<num_groups=2>(x, g, b)", g=normal(4), b=normal(4, seed=1)),
    case(7, "y = LpNormalization<p=1, axis=1>(x)"),
    case(22, "y = LpNormalization(x)"),
    case(7, "y = LRN<size=3, alpha=0.5, beta=0.6, bias=2.0>(x)"),
    case(13, "y = MeanVarianceNormalization<axes=[1, 3]>(x)"),
    case(
        7,
        "y = BatchNormalization<spatial=0>(x, g, g, g, v)",
        g=normal(4, 6, 8),
        v=np.exp(normal(4, 6, 8, seed=1)),
    ),
    case(
        15,
        "y, m, w = BatchNormalization<training_mode=1>(x, g, g, u, v)",
        g=normal(4),
        u=normal(4, seed=1),
        v=np.exp(normal(4)),
    ),
    case(7, "y = LpPool<kernel_shape=[2, 3], pads=[1, 0, 0, 2], p=3>(x)"),
    case(18, "y = LpPool<kernel_shape=[3, 3], strides=[2, 4], ceil_mode=1>(x)"),
    case(18, 'y = LpPool<kernel_shape=[3, 2], strides=[2, 3], auto_pad="SAME_LOWER">(x)'),
    case(
        11,
        "p, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)"
        "y = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(p, i)",
    ),
    case(
        9,
        "p, i = MaxPool<kernel_shape=[3, 3], strides=[2, 2]>(x) s = Shape(x)"
        "y = MaxUnpool<kernel_shape=[3, 3], strides=[2, 2]>(p, i, s)",
    ),
    case(
        12,
        "p, i = MaxPool<kernel_shape=[2, 3], pads=[1, 1, 0, 1], storage_order=1>(x)"
        "f = Cast<to=1>(i) y = Add(f, p)",
    ),
    case(
        7,
        "y = MaxRoiPool<pooled_shape=[2, 3], spatial_scale=0.9>(x, r)",
        r=np.hstack([np.float32([[0], [1], [1], [0]]), REGIONS]),
    ),
    *(
        case(
            opset,
            f"y = RoiAlign<output_height=2, output_width=3, {attributes}>(x, r, b)",
            (2, 19, 6, 8),
            r=REGIONS,
            b=[1, 0, 0, 1],
        )
        for opset, attributes in (
            (10, "spatial_scale=0.8"),
            (10, 'mode="max", sampling_ratio=2'),
            (16, "sampling_ratio=0"),
            (16, "sampling_ratio=3"),
            (16, 'mode="max"'),
        )
    ),
    *(
        case(
            16,
            f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={align}>(x, g)',
            g=grid(2, 5, 7, 2),
        )
        for mode, padding, align in itertools.product(
            ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (0, 1)
        )
    ),
    case(20, "y = GridSample(x, g)", (2, 17, 3, 4, 5), g=grid(2, 2, 3, 4, 3)),
    case(20, "y = AffineGrid(x, s)", (2, 2, 3), s=[2, 1, 4, 5]),
    case(20, "y = AffineGrid<align_corners=1>(x, s)", (2, 3, 4), s=[2, 1, 3, 4, 5]),
    case(
        19,
        "y = DeformConv<group=2, offset_group=2, strides=[2, 1], pads=[1, 0, 1, 1],"
        "dilations=[1, 2]>(x, w, o, b, m)",
        w=normal(6, 2, 3, 2),
        o=normal(2, 24, 3, 7),
        b=normal(6),
        m=normal(2, 12, 3, 7),
    ),
    case(
        18,
        "y = Col2Im<strides=[2, 1], pads=[1, 0, 0, 1], dilations=[1, 2]>(x, i, b)",
        (2, 12, 12),
        i=[7, 5],
        b=[3, 2],
    ),
    case(18, "y = CenterCropPad<axes=[-1, 2]>(x, s)", s=[5, 9]),
    case(7, "y = DepthToSpace<blocksize=2>(x)", (2, 8, 3, 5)),
    case(11, 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', (2, 8, 3, 5)),
    case(7, "y = SpaceToDepth<blocksize=2>(x)"),
    case(7, "y = Upsample<scales=[1.0, 1.0, 2.0, 1.5]>(x)"),
    case(9, 'y = Upsample<mode="linear">(x, s)', s=[1.0, 1.0, 2.0, 1.5]),
    case(10, "y = Resize(x, s)", s=[1.0, 1.0, 0.7, 1.5]),
    case(
        11,
        'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">'
        "(x, r, s)",
        r=normal(0),
        s=[1.0, 1.0, 0.7, 1.5],
    ),
    *(
        case(19, f'y = Resize<{attributes}>(x, "", "", s)', s=[2, 4, 11, 3])
        for attributes in (
            'mode="cubic"',
            'mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1',
            'mode="cubic", coordinate_transformation_mode="align_corners"',
            'mode="cubic", antialias=1',
            'mode="linear", antialias=1, exclude_outside=1',
        )
    ),
    case(
        19,
        'y = Resize<mode="linear", coordinate_transformation_mode="half_pixel_symmetric">'
        '(x, "", s)',
        s=[1.0, 1.0, 1.3, 0.7],
    ),
    case(
        18,
        'y = Resize<axes=[2, 3], keep_aspect_ratio_policy="not_larger">(x, "", "", s)',
        s=[20, 16],
    ),
    case(
        13,
        'y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize",'
        'extrapolation_value=3.0>(x, r, "", s)',
        r=[0.0, 0.0, -0.3, 0.2, 1.0, 1.0, 0.9, 1.4],
        s=[2, 4, 7, 5],
    ),
    *(
        case(12, f'y = Einsum<equation="{equation}">(x)', shape)
        for equation, shape in (
            ("abcd->dba", IMAGE),
            ("ba", (3, 4)),
            ("ii", (4, 4)),
            ("ijij->ji", (3, 4, 3, 4)),
            ("...ii->...i", (2, 3, 4, 4)),
            ("a...b->b...", IMAGE),
        )
    ),
    *(
        case(12, f'y = Einsum<equation="{equation}">(x, w)', shape, w=normal(*other, seed=2))
        for equation, shape, other in (
            ("abcd,ed->abce", IMAGE, (16, 8)),
            ("bhqd,bhkd->bhqk", IMAGE, (2, 4, 5, 8)),
            ("abcd,dbef->feca", IMAGE, (8, 4, 3, 2)),
            ("i,i", (5,), (5,)),
            ("i,j", (5,), (3,)),
            ("ij,ji->ij", (5, 3), (3, 5)),
            ("ij,kl->i", (5, 3), (2, 4)),
            ("... ij, ... jk", (2, 1, 3, 4), (1, 5, 4, 6)),
            ("bij,bjk->bik", (5, 3, 4), (1, 4, 2)),
            ("ij,jk->ik", (3, 4), (1, 2)),
        )
    ),
    case(12, 'y = Einsum<equation="ab,bc,ca->b">(x, w, v)', (3, 4), w=normal(4, 5), v=normal(5, 3)),
    case(11, "y = Det(x)", (3, 2, 4, 4)),
    case(9, "e = EyeLike<k=-1>(x) y = Add(e, x)", (4, 6)),
    case(11, "i = ArgMax(x) h = OneHot<axis=1>(i, d, v) y = Mul(h, x)", (4, 3), d=4, v=[0.5, 2.0]),
    case(11, "h = OneHot(i, d, v) y = Mul(h, x)", (4,), i=[[-1.0, 2.7, 9.0]], d=4.0, v=[0.5, 2.0]),
    case(26, "y = CumProd<reverse=1, exclusive=1>(x, a)", a=1),
    case(9, "y = Compress<axis=1>(x, c)", c=[True, False, True]),
    case(11, "y = Compress(x, c)", c=[False, True, True]),
    case(13, "r = Relu(x) n = NonZero(r) t = Transpose(n) y = GatherND(x, t)"),
    case(11, "r = Round(x) u, f, i, c = Unique<sorted=0>(r) y = Gather(u, i)"),
    case(11, "s = Sign(x) u, f, i = Unique<axis=1>(s) y = Gather<axis=1>(x, f)", (2, 30)),
    case(9, "y, i = TopK<k=3, axis=2>(x)"),
    case(11, "y, i = TopK<largest=0>(x, k)", (3, 500), k=[7]),
    case(10, "y = ReverseSequence(x, n)", n=[2, 0, 1, 2]),
    case(10, "y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)", n=[3, 4]),
    case(9, "y = Scatter(x, i, u)", (5, 4), i=PLACES, u=normal(2, 3)),
    *(
        case(18, f'y = Scatter{kind}reduction="{reduction}">(x, i, u)', (5, 4), i=i, u=u)
        for reduction in ("add", "mul", "max", "min")
        for kind, i, u in (
            ("Elements<axis=1, ", PLACES, normal(2, 3)),
            ("ND<", PLACES[..., None], normal(2, 3, 4)),
        )
    ),
    case(
        16,
        's = Shape(x) e = Expand(i, s) y = ScatterElements<reduction="add">(d, e, x)',
        (4, 300),
        i=[[1], [0], [1], [2]],
        d=normal(3, 300),
    ),
    case(11, "y = ScatterND(x, i, u)", i=[[1, -1], [0, 2]], u=normal(2, 6, 8)),
    case(24, "y = TensorScatter(x, u, w)", u=normal(2, 4, 2, 8), w=[1, 4]),
    case(24, 'y = TensorScatter<mode="circular", axis=1>(x, u, w)', u=normal(2, 3, 6, 8), w=[3, 6]),
    case(17, "y = DFT(x)", (2, 12, 3, 2)),
    case(17, "y = DFT<axis=2, inverse=1>(x, n)", (2, 3, 9, 2), n=16),
    case(20, "y = DFT<onesided=1>(x, n)", (2, 3, 14, 1), n=11),
    case(17, "w = HannWindow(n) y = STFT(x, s, w)", (2, 50, 1), n=16, s=5),
    case(17, 'y = STFT<onesided=0>(x, s, "", n)', (1, 50, 2), n=10, s=7),
    case(17, "w = HammingWindow<periodic=0>(n) y = Mul(x, w)", n=8),
    case(17, "w = BlackmanWindow(n) y = Mul(x, w)", n=8),
    case(
        17,
        "w = MelWeightMatrix(m, n, r, l, h) y = MatMul(x, w)",
        (3, 201),
        m=80,
        n=400,
        r=16000,
        l=20.0,
        h=7600.0,
    ),
    case(
        13,
        "y = NegativeLogLikelihoodLoss<ignore_index=-1>(x, t, w)",
        (2, 4, 3),
        t=PLACES,
        w=[1.0, 2.0, 3.0, 4.0],
    ),
    case(13, 'y = SoftmaxCrossEntropyLoss<reduction="none">(x, t)', (3, 5), t=[4, 0, 2]),
]
EACH_CASE = pytest.mark.parametrize(("opset", "body", "shape", "weights"), CASES)


def with_free_sizes(model):
    for dimension in model.graph.input[0].type.tensor_type.shape.dim:
        dimension.Clear()
    return model


def with_free_rank(model):
    for port in (model.graph.input[0], *model.graph.output):
        port.type.tensor_type.ClearField("shape")
    return model


@EACH_CASE
def test_agrees_however_little_is_known_of_shapes(opset, body, shape, weights):
    feeds = {"x": normal(*shape)}
    model = build(body, feeds, opset=opset, **weights)
    expected = peer(model).run(None, feeds)
    for mode in MODES:
        assert_close(run(model, feeds, mode), expected, mode)
    assert_close(run(with_free_sizes(model), feeds), expected)
    assert_close(run(with_free_rank(model), feeds), expected)


@EACH_CASE
@pytest.mark.parametrize("to", ["fp16", "int8"])
def test_converts_to_a_file_that_onnx_runtime_runs(opset, body, shape, weights, to, tmp_path):
    samples = [{"x": normal(*shape), "rows": normal(4, 32, seed=seed)} for seed in range(4)]
    model = build(
        f"{body} z = MatMul(rows, matrix)",
        samples[0],
        "y, z",
        opset=opset,
        matrix=normal(32, 32),
        **weights,
    )
    # Shape inference leaves some ranks open, which the checker does not allow.
    if not model.graph.output[0].type.tensor_type.HasField("shape"):
        sizes = peer(model).run(None, samples[0])[0].shape
        port = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, sizes)
        model.graph.output[0].CopyFrom(port)
    result, narrowed = convert(model, samples, tmp_path, to=to)
    assert result.within_budget
    assert error_in_peer(model, narrowed, samples) <= result.budget


@pytest.mark.parametrize(
    ("body", "shape", "weights", "expected"),
    [
        ("y = GroupNormalization<num_groups=2>(x, g, g)", (0, 4, 3), {"g": normal(4)}, (0, 4, 3)),
        ("y = LRN<size=3>(x)", (0, 4, 3, 3), {}, (0, 4, 3, 3)),
        ("y = LpNormalization(x)", (3, 0), {}, (3, 0)),
        ("y = Hardmax(x)", (0, 3), {}, (0, 3)),
        ("y = DepthToSpace<blocksize=2>(x)", (1, 4, 0, 3), {}, (1, 1, 0, 6)),
        ('y = Einsum<equation="abc,dbc->ad">(x, x)', (3, 0, 2), {}, (3, 3)),
        ("y = Det(x)", (0, 3, 3), {}, (0,)),
        ("y = NonZero(x)", (2, 0), {}, (2, 0)),
        ("y = Unique(x)", (0,), {}, (0,)),
        ("k = Shape<start=1>(x) y, i = TopK(x, k)", (2, 0), {}, (2, 0)),
        ("y = ScatterND(x, i, x)", (0, 3), {"i": np.zeros((0, 1), np.int64)}, (0, 3)),
        ("y = DFT(x)", (0, 8, 1), {}, (0, 8, 2)),
        ('y = Resize<mode="cubic">(x, "", s)', (0, 3), {"s": [1.0, 2.0]}, (0, 6)),
        ("y = GridSample(x, g)", (1, 3, 4, 4), {"g": normal(1, 0, 5, 2)}, (1, 3, 0, 5)),
        ("y = RoiAlign(v, x, b)", (0, 4), {"v": normal(*IMAGE), "b": np.int64([])}, (0, 4, 1, 1)),
        ("y = NonMaxSuppression(x, s, n)", (1, 0, 4), {"s": normal(1, 2, 0), "n": [3]}, (0, 3)),
    ],
)
def test_empty_tensors(body, shape, weights, expected):
    feeds = {"x": normal(*shape)}
    model = with_free_sizes(build(body, feeds, opset=21, **weights))
    for mode in MODES:
        np.testing.assert_array_equal(run(model, feeds, mode)[0], np.zeros(expected), mode)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.uint64])
@pytest.mark.parametrize(
    "body",
    [
        "a = BitwiseNot(x) b = BitwiseAnd(a, u) c = BitwiseOr(b, x) y = BitwiseXor(c, u)",
        "y, i = TopK(x, k)",
        "y = Unique(x)",
        "y = ScatterElements(x, p, u)",
        'y = ScatterElements<reduction="add">(x, p, u)',
    ],
)
def test_integers_are_exact(dtype, body):
    feeds = {"x": codes(dtype, 2, 3)}
    model = build(body, feeds, opset=18, u=codes(dtype, 3, 2).T, k=[2], p=[[1, 0, 1], [0, 1, 0]])
    assert_close(run(model, feeds), ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint64])
def test_shifting_past_the_width_leaves_zero(dtype):
    bits = 8 * np.dtype(dtype).itemsize
    feeds = {"x": np.full(3, 255, dtype), "n": dtype([bits - 1, bits, 200])}
    body = 'y = BitShift<direction="LEFT">(x, n) z = BitShift<direction="RIGHT">(x, n)'
    left, right = run(build(body, feeds, "y, z"), feeds)
    assert (left.tolist(), right.tolist()) == ([1 << (bits - 1), 0, 0], [255 >> (bits - 1), 0, 0])


@pytest.mark.parametrize(("dtype", "to"), [(np.float32, np.int32), (np.float16, np.uint16)])
def test_bit_cast_sees_the_declared_type_in_every_mode(dtype, to):
    feeds = {"x": normal(9).astype(dtype)}
    number = helper.np_dtype_to_tensor_dtype(np.dtype(to))
    model = build(f"s = Mul(x, x) y = BitCast<to={number}>(s)", feeds, opset=26)
    for mode in MODES:
        assert_close(run(model, feeds, mode), [np.square(feeds["x"]).view(to)])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize(
    "body",
    [
        "y = Mish(x)",
        "y = Selu(x)",
        "y = Det(x)",
        "y = LRN<size=3, alpha=0.5>(x)",
        "y = LpPool<kernel_shape=[2, 2]>(x)",
        "y = SpaceToDepth<blocksize=2>(x)",
        "y = GridSample(x, x)",
        "y = DFT(x)",
        "e = EyeLike(m) y = Mul(e, x)",
    ],
)
def test_other_float_types_round_once(dtype, body):
    x = normal(2, 4, 2, 2).astype(dtype)
    wide = {"x": x.astype(np.float32)}
    expected = run(build(body, wide, opset=22, m=wide["x"][0, 0]), wide, "precise")[0]
    model = build(body, {"x": x}, opset=22, m=x[0, 0])
    got = run(model, {"x": x}, "strict")[0]
    step = float(ml_dtypes.finfo(dtype).eps)
    assert got.dtype == dtype
    np.testing.assert_allclose(got.astype(np.float64), expected, rtol=step, atol=1e-15)


def test_activations_keep_their_digits_near_zero_and_far_from_it():
    feeds = {"x": np.float32([-80, -30, -1e-7, -1e-20, 1e-20, 30, 1e30])}
    x = feeds["x"].astype(np.float64)
    model = build("a = Mish(x) b = Celu(x) c = Elu(x)", feeds, "a, b, c", opset=18)
    unit = np.where(x < 0, np.expm1(np.minimum(x, 0)), x)
    for got, expected in zip(
        run(model, feeds), (x * np.tanh(np.logaddexp(0, x)), unit, unit), strict=True
    ):
        np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_group_normalization_had_a_scale_for_each_group_before_opset_21():
    feeds = {"x": normal(*IMAGE)}
    gain, bias = normal(2), normal(2, seed=1)
    body = "y = GroupNormalization<num_groups=2>(x, g, b)"
    new = build(body, feeds, opset=21, g=gain.repeat(2), b=bias.repeat(2))
    old = build(body, feeds, "float[2, 4, 6, 8] y", opset=18, g=gain, b=bias)
    assert_close(run(old, feeds), peer(new).run(None, feeds))


@pytest.mark.parametrize("length", [1, 2, 6, 35, 64, 97, 400, 2 * 1009, 65537])
def test_transforms_of_any_length(length):
    feeds = {"x": normal(2, length, 2).astype(np.float64)}
    signal = feeds["x"].view(np.complex128)[..., 0]
    body = "f = DFT(x) b = DFT<inverse=1>(x) r = DFT<inverse=1, onesided=1>(x, n)"
    forward, backward, real = run(build(body, feeds, "f, b, r", opset=20, n=length), feeds)
    got = [
        forward[..., 0] + 1j * forward[..., 1],
        backward[..., 0] + 1j * backward[..., 1],
        real[..., 0],
    ]
    expected = [np.fft.fft(signal), np.fft.ifft(signal), np.fft.irfft(signal, length)]
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-13 * np.abs(theirs).max())


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [1, 40, 3000])
def test_top_k_takes_the_earlier_of_equals_and_ranks_nan_highest(largest, k):
    x = np.stack([np.round(normal(3000) * 9), np.arange(3000, dtype=np.float32)])
    x[0, ::401] = np.nan
    keys = np.nan_to_num(x, nan=1e9)
    expected = np.argsort(-keys if largest else keys, kind="stable")[:, :k]
    model = build(f"v, y = TopK<largest={largest}>(x, k)", {"x": x}, k=[k])
    np.testing.assert_array_equal(run(model, {"x": x})[0], expected)


@pytest.mark.parametrize("by_centre", [0, 1])
def test_suppression_of_many_boxes(by_centre):
    feeds = {"b": np.abs(normal(2, 400, 4)), "s": np.round(normal(2, 3, 400), 1)}
    body = f"y = NonMaxSuppression<center_point_box={by_centre}>(b, s, n, overlap, least)"
    assert_agrees(build(body, feeds, n=[50], overlap=[0.4], least=[-0.5]), feeds)


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ('y = Einsum<equation="btd,hdk->bhtk">(x, w)', (4, 32, 8)),
        ('y = Einsum<equation="od,btd->bot">(w, x)', (24, 32)),
    ],
)
@pytest.mark.parametrize("to", ["int8", "fp16"])
def test_an_einsum_with_weights_multiplies_narrow(body, weights, to, tmp_path):
    samples = [{"x": x} for x in normal(8, 2, 5, 32)]
    model = build(body, "float[b, t, 32] x", opset=12, w=normal(*weights))
    result, narrowed = convert(model, samples, tmp_path, to=to)
    assert result.narrow_share == 1
    assert 0 < error_in_peer(model, narrowed, samples) <= result.budget


@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_a_grid_may_point_anywhere(padding):
    feeds = {"x": np.float32([[[1, 2, 3]]]), "g": np.float32([[[np.nan], [np.inf], [-1e30]]])}
    model = build(f'y = GridSample<padding_mode="{padding}">(x, g)', feeds, opset=20)
    expected = [np.nan, 0, 0] if padding == "zeros" else [np.nan, 3, 1]
    np.testing.assert_array_equal(run(model, feeds)[0].ravel(), expected)


def test_positions_stay_wide(tmp_path):
    samples = [{"x": normal(1, 16, 6, 8, seed=seed), "r": REGIONS * 1000} for seed in range(4)]
    model = build(
        "c = Conv(x, w) b = Mul(r, s) y = RoiAlign(c, b, i)",
        samples[0],
        w=normal(16, 16, 1, 1),
        s=0.001,
        i=[0, 0, 0, 0],
    )
    _, narrowed = convert(model, samples, tmp_path, to="fp16")
    inputs = {node.op_type: node.input for node in narrowed.graph.node}
    assert (inputs["Mul"], inputs["RoiAlign"][1]) == (["r", "s"], "b")
    assert inputs["Conv"][0] != "x"


@pytest.mark.parametrize(
    ("body", "weights", "message"),
    [
        (
            "y = ScatterND(x, i, u)",
            {"i": [[2]], "u": normal(1, 4, 6, 8)},
            "index 2 is out of range",
        ),
        ("y = ScatterND(x, i, u)", {"i": [[1]], "u": normal(1, 4, 6)}, "shape of the updates"),
        ("y = ScatterElements(x, i, u)", {"i": [[[[-3]]]], "u": [[[[1.0]]]]}, "index -3 is out"),
        ("y = TensorScatter(x, x, w)", {"w": [0, 1]}, "index 6 is out of range"),
        ("y = TensorScatter<axis=-4>(x, x)", {}, "axis -4 is the batch's"),
        ("y = ReverseSequence(x, n)", {"n": [1, 1, 1, 3]}, "index 2 is out of range"),
        ("y = Compress<axis=0>(x, c)", {"c": [True] * 3}, "index 2 is out of range"),
        ("y, i = TopK(x, k)", {"k": [9]}, "k is 9, but the axis has only 8"),
        ("y, i = TopK(x, k)", {"k": [-1]}, "k cannot be -1"),
        ("y = RoiAlign(x, r, b)", {"r": REGIONS[:1], "b": [2]}, "batch index 2 is out of range"),
        ("y = RoiAlign(x, r, b)", {"r": REGIONS[:1] * 1e30, "b": [0]}, "cannot sample a region"),
        ("y = GridSample(x, g)", {"g": grid(2, 3, 3, 3)}, "shape of the grid"),
        ('y = GridSample<mode="best">(x, x)', {}, "'best' is not linear, nearest or cubic"),
        ("y = DepthToSpace<blocksize=0>(x)", {}, "blocksize is 0"),
        ("y = DepthToSpace<blocksize=3>(x)", {}, "cannot reshape"),
        ("y = GroupNormalization<num_groups=3>(x, g, g)", {"g": normal(4)}, "cannot reshape"),
        ("y = Det(x)", {}, "rows and of columns must be equal"),
        ("y = DFT(x)", {}, "expected 1 for real numbers or 2"),
        ('y = Einsum<equation="ab,bc">(x)', {}, "2 terms for 1 inputs"),
        ('y = Einsum<equation="abc">(x)', {}, "4 dimensions does not fit"),
        ('y = Einsum<equation="abcd->e">(x)', {}, "no input has the output's label 'e'"),
        ('y = Einsum<equation="a..d">(x)', {}, "only letters and one ellipsis"),
        ('y = Resize<mode="cubic">(x, "", "", s)', {"s": [1, 1, 1, 1 << 46]}, "is too large"),
    ],
)
def test_misuse_is_an_error_that_names_the_node(body, weights, message):
    model = build("y = Neg(x)", "float[a, b, c, d] x", "float[] y", opset=24, **weights)
    model.graph.node[0].CopyFrom(onnx.parser.parse_node(f"[culprit] {body}"))
    with pytest.raises(narrowcast.Error, match=f"culprit.*{message}"):
        run(model, {"x": normal(*IMAGE)})


@pytest.mark.parametrize("declared", ["2, K, 3;2, 5, L", "2, K, 3;2, 5, {}", "2, {}, 3;2, 5, L"])
@pytest.mark.parametrize("sizes", [(4, 4), (1, 4), (4, 1), (1, 1)])
def test_an_einsum_broadcasts_a_summed_size_of_one_that_only_a_run_shows(declared, sizes):
    left, right = (text.format(n) for text, n in zip(declared.split(";"), sizes, strict=True))
    model = build('y = Einsum<equation="bki,bjk->bij">(a, b)', f"float[{left}] a, float[{right}] b")
    a, b = normal(2, sizes[0], 3), normal(2, 5, sizes[1])
    for mode in MODES:
        assert_close(run(model, {"a": a, "b": b}, mode), [np.einsum("bki,bjk->bij", a, b)], mode)
