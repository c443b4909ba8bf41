"""Patterns that fast mode runs as one kernel, and near misses that it must not take for them."""

import ml_dtypes
import numpy as np
import pytest

from support import assert_agrees, assert_close, build, codes, normal, peer, run, session

SCALARS = {"half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "zero": 0.0, "six": 6.0, "eps": 1e-5}
SCALARS |= {"root2": 2**0.5, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5}
# Each makes y from p.
ENDINGS = {
    "relu": "y = Relu(p)",
    "relu6": "y = Clip(p, zero, six)",
    "bias": "a = Add(channel, p) y = Tanh(a)",
    "bias then scale": "a = Sub(p, channel) b = Mul(a, channel) y = Div(b, three)",
    "subtracted from": "y = Sub(channel, p)",
    "residual": "a = Add(p, channel) b = Add(a, same) y = Relu(b)",
    "residual after activation": "a = Sigmoid(p) y = Add(same, a)",
    "smaller residual": "y = Add(p, smaller)",
    "larger residual": "y = Add(p, larger)",
    "used twice": "a = Relu(p) y = Add(a, p)",
    "silu": "a = Sigmoid(p) y = Mul(p, a)",
    "hard swish": "y = HardSwish(p)",
    "spelled hard swish": "a = Add(p, three) b = Clip(a, zero, six) c = Mul(p, b) y = Div(c, six)",
    "gelu": "a = Div(p, root2) b = Erf(a) c = Add(b, one) d = Mul(p, c) y = Mul(d, half)",
    "not gelu": "a = Div(p, two) b = Erf(a) c = Add(b, one) d = Mul(p, c) y = Mul(d, half)",
    "tanh gelu": """a = Pow(p, three) b = Mul(a, cubic) c = Add(p, b) d = Mul(c, slope)
        e = Tanh(d) f = Add(e, one) g = Mul(p, half) y = Mul(g, f)""",
}
for name, bound in {"clipped gelu": "six", "not clipped gelu": "one"}.items():
    ENDINGS[name] = f"""n = Neg({bound}) q = Clip(p, n, {bound}) a = Mul(q, q) k = Mul(cubic, slope)
        b = Mul(a, k) c = Add(b, slope) d = Mul(c, q) e = Tanh(d) f = Add(e, one) g = Mul(p, half)
        y = Mul(g, f)"""
CENTRE = "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m)"
DIVIDE = "s = Pow(d, two) v = ReduceMean<axes=[-1]>(s) e = Add(v, eps) r = Sqrt(e) n = Div(d, r)"


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("start", "x", "w", "result", "channel"),
    [
        ("p = MatMul(x, w)", (2, 7, 33), (33, 21), (2, 7, 21), (21,)),
        ("p = Conv(x, w)", (2, 5, 8, 9), (21, 5, 3, 3), (2, 21, 6, 7), (21, 1, 1)),
        ("p = Conv<group=21>(x, w)", (2, 21, 8, 9), (21, 1, 3, 3), (2, 21, 6, 7), (21, 1, 1)),
        ("p = Identity(x)", (3, 21), (1,), (3, 21), (21,)),
    ],
    ids=["matmul", "conv", "depthwise", "alone"],
)
def test_what_follows_a_product(start, x, w, result, channel, ending):
    feeds = {"x": normal(*x), "same": normal(*result, seed=1)}
    feeds |= {"smaller": normal(result[-2], 1), "larger": normal(3, *result)}
    weights = {"w": normal(*w, scale=0.3), "channel": normal(*channel), **SCALARS}
    assert_agrees(build(f"{start} {ENDINGS[ending]}", feeds, **weights), feeds, ["fast"])


@pytest.mark.parametrize(
    ("call", "x", "w"), [("Conv", (2, 3, 8, 8), (9, 3, 3, 3)), ("MatMul", (2, 9, 9), (9, 9))]
)
def test_batch_normalization_after_a_product(call, x, w):
    weights = {name: normal(9, seed=seed) for seed, name in enumerate("gbm")}
    body = f"p = {call}(x, w) n = BatchNormalization(p, g, b, m, v) y = Relu(n)"
    feeds = {"x": normal(*x)}
    assert_agrees(build(body, feeds, w=normal(*w), v=np.exp(normal(9)), **weights), feeds)


@pytest.mark.parametrize("width", [1, 7, 384])
@pytest.mark.parametrize(
    "body",
    [
        "y = LayerNormalization(x, g, b)",
        "y = RMSNormalization(x, g)",
        f"{CENTRE} {DIVIDE} k = Mul(n, g) y = Add(k, b)",
        f"{CENTRE} {DIVIDE} k = Add(n, b) y = Mul(k, g)",
        f"d = Identity(x) {DIVIDE} y = Mul(g, n)",
        f"d = Identity(x) {DIVIDE} y = Mul(n, seven)",
    ],
    ids=["layer", "rms", "spelled layer", "shift first", "spelled rms", "broadcasting gain"],
)
def test_normalizations(body, width):
    feeds = {"x": normal(2, 5, width) + 3}
    weights = {"g": normal(width), "b": normal(width, seed=1), **SCALARS}
    weights["seven"] = normal(7 if width == 1 else width)
    opset = 23 if "RMS" in body else 17
    assert_agrees(build(body, feeds, opset=opset, **weights), feeds)


@pytest.mark.parametrize("hidden", [-1e4, np.finfo(np.float32).min, -np.inf])
@pytest.mark.parametrize("mask_shape", [(2, 1, 1, 37), (19, 37), (2, 3, 19, 37)])
@pytest.mark.parametrize("key_heads", [3, 1])
def test_masked_attention(key_heads, mask_shape, hidden):
    body = """t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) d = Div(s, three)
        m = Add(d, mask) p = Softmax(m) y = MatMul(p, v)"""
    feeds = {"q": normal(2, 3, 19, 9), "k": normal(2, key_heads, 37, 9)}
    feeds["v"] = normal(2, key_heads, 37, 11)
    feeds["mask"] = np.where(normal(*mask_shape) > 0, hidden, 0).astype(np.float32)
    assert_agrees(build(body, feeds, three=3.0), feeds)


def test_long_elementwise_chain():
    steps = ["Add({}, row)", "Tanh({})", "Mul({}, column)", "Sub(v0, {})", "Abs({})", "Sqrt({})"]
    body = " ".join(f"v{i + 1} = {steps[i % 6].format(f'v{i}')}" for i in range(62))
    feeds = {"v0": np.abs(normal(5, 131)) + 4, "column": normal(5, 1, scale=0.5)}
    assert_agrees(build(body, feeds, "v62, v31", row=normal(131)), feeds)


def extreme_codes(dtype, *shape):
    """Mostly the ends of the range, where pairs of products overflow 16 bits."""
    limits, values = np.iinfo(dtype), codes(dtype, *shape)
    return np.where(values % 4 < 2, limits.max, np.where(values % 4 == 2, limits.min, values))


@pytest.mark.parametrize("x_type", [np.uint8, np.int8])
@pytest.mark.parametrize("w_type", [np.uint8, np.int8])
@pytest.mark.parametrize("form", ["integer", "qlinear", "qdq"])
@pytest.mark.parametrize(
    ("op", "attributes", "x", "w"),
    [
        ("MatMul", "", (1, 515), (515, 37)),
        ("MatMul", "", (2, 9, 130), (130, 67)),
        ("Conv", "<pads=[1, 1, 1, 1]>", (1, 13, 7, 8), (19, 13, 3, 3)),
        ("Conv", "<pads=[1, 1, 1, 1], group=19>", (1, 19, 7, 8), (19, 1, 3, 3)),
    ],
    ids=["gemv", "gemm", "conv", "depthwise"],
)
def test_integer_products_never_saturate(op, attributes, x, w, form, w_type, x_type):
    x, w = extreme_codes(x_type, *x), extreme_codes(w_type, *w)
    xz, wz = x_type(3), w_type(128 if w_type is np.uint8 else 0)
    # Sums from fp32, which holds these exactly: ONNX Runtime's own integer kernels can saturate.
    centred = {"x": x.astype(np.float32) - xz, "w": w.astype(np.float32) - wz}
    [sums] = peer(build(f"y = {op}{attributes}(x, w)", centred)).run(None, centred)
    limits = np.iinfo(x_type)
    requantised = np.clip(np.rint(sums / 4096) + xz, limits.min, limits.max).astype(x_type)
    body, expected = {
        "integer": (f"y = {op}Integer{attributes}(x, w, xz, wz)", sums.astype(np.int32)),
        "qlinear": (f"y = QLinear{op}{attributes}(x, s, xz, w, s, wz, ys, xz)", requantised),
        "qdq": (
            f"""a = DequantizeLinear(x, s, xz) b = DequantizeLinear(w, s, wz)
            p = {op}{attributes}(a, b) y = QuantizeLinear(p, ys, xz)""",
            requantised,
        ),
    }[form]
    model = build(body, {"x": x}, w=w, xz=xz, wz=wz, s=0.25, ys=256.0)
    for mode in ("fast", "strict", "precise"):
        assert_close(run(model, {"x": x}, mode), [expected])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantised_residual_block(dtype):
    # Scales are powers of two, so no rounding is a matter of the order of the sums.
    body = """q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)
        f = DequantizeLinear<axis=0>(w, ws) c = Conv<pads=[1, 1, 1, 1]>(a, f)
        cq = QuantizeLinear(c, s, z) d = DequantizeLinear(cq, s, z) e = Add(d, a) r = Relu(e)
        m = MaxPool<kernel_shape=[2, 2]>(r) mq = QuantizeLinear(m, s, z)
        y = DequantizeLinear(mq, s, z)"""
    feeds = {"x": normal(2, 9, 8, 7)}
    scales = np.float32(2) ** -(9 + np.arange(9, dtype=np.float32) % 3)
    model = build(body, feeds, w=codes(np.int8, 9, 9, 3, 3), ws=scales, s=1 / 32, z=dtype(100))
    assert_agrees(model, feeds)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("op", "x", "w"),
    [
        ("MatMul", (1, 70), (70, 45)),
        ("MatMul", (23, 70), (70, 45)),
        ("Conv", (1, 5, 8, 8), (7, 5, 3, 3)),
    ],
)
def test_half_weights_are_widened_exactly(op, x, w, dtype):
    feeds, w = {"x": normal(*x)}, normal(*w).astype(dtype)
    wide = build(f"y = {op}(x, w)", feeds, w=w.astype(np.float32))
    narrow = build(f"f = Cast<to=1>(w) y = {op}(x, f)", feeds, w=w)
    assert_close(run(narrow, feeds), peer(wide).run(None, feeds))


def test_sizes_may_change_and_threads_change_no_bit():
    body = """c = Conv<pads=[1, 1, 1, 1]>(x, w) r = Relu(c) f = Reshape(r, rows)
        t = Transpose<perm=[0, 2, 1]>(f) m = MatMul(t, u) n = LayerNormalization(m, g)
        s = MatMul(n, f) p = Softmax(s) a = MatMul(p, t) y = ReduceMean<axes=[1]>(a)"""
    weights = {"w": normal(48, 8, 3, 3, scale=0.03), "u": normal(48, 48), "g": normal(48)}
    model = build(body, "float[n, 8, h, w] x", rows=[0, 48, -1], **weights)
    one, two, theirs = session(model, threads=1), session(model, threads=2), peer(model)
    for n, h, w in [(1, 4, 4), (3, 24, 20), (1, 1, 1), (2, 7, 31), (1, 4, 4)]:
        feeds = {"x": normal(n, 8, h, w)}
        got = two.run(None, feeds)
        assert_close(got, theirs.run(None, feeds))
        assert got[0].tobytes() == one.run(None, feeds)[0].tobytes()


@pytest.mark.parametrize(
    ("attributes", "image", "filters"),
    [
        ("strides=[8], pads=[4, 4]", (1, 40, 300), (40, 20, 16)),
        ("strides=[3], dilations=[2], output_padding=[2]", (3, 5, 7), (5, 3, 2)),
        ("strides=[2, 1], group=2, pads=[1, 0, 2, 1]", (2, 6, 5, 4), (6, 9, 3, 2)),
        ('strides=[2, 2], group=4, auto_pad="SAME_UPPER"', (1, 4, 5, 5), (4, 1, 3, 3)),
        ("strides=[1, 2, 2], output_shape=[4, 6, 7]", (1, 2, 3, 3, 3), (2, 2, 2, 3, 3)),
    ],
)
def test_transposed_convolution(attributes, image, filters):
    groups = int(attributes.partition("group=")[2][:1] or 1)
    feeds, body = {"x": normal(*image)}, f"y = ConvTranspose<{attributes}>(x, w, b)"
    assert_agrees(build(body, feeds, w=normal(*filters), b=normal(groups * filters[1])), feeds)


@pytest.mark.parametrize("tokens", [1, 3])
@pytest.mark.parametrize(("past", "depth"), [(0, 8), (37, 20), (70, 80)])
def test_attention_over_a_cache(tokens, past, depth):
    body = """k = Concat<axis=2>(old, x) t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(x, t)
        a = Mul(s, half) m = Add(a, mask) p = Softmax<axis=-1>(m) y = MatMul(p, k)"""
    feeds = {"x": normal(2, 3, tokens, depth), "old": normal(2, 3, past, depth)}
    feeds["mask"] = normal(2, 1, tokens, past + tokens)
    assert_agrees(build(body, feeds, "y, k", **SCALARS), feeds, ["fast"])


def test_a_cast_still_rounds_where_no_arithmetic_follows():
    feeds = {"x": 1e4 * normal(50, scale=5)}
    body = "h = Cast<to=10>(x) t = Transpose(h) y = Cast<to=1>(t)"
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(run(build(body, feeds), feeds)[0], feeds["x"].astype("f2"))
