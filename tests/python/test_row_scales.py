"""int16, and int8 with a scale for each row or position, in our engine and in ONNX Runtime."""

import re

import numpy as np
import pytest

import narrowcast
from support import build, convert, normal, peer, relative_error, session


def weights(*shape, depth=None, seed=0):
    return normal(*shape, scale=(depth or np.prod(shape[1:])) ** -0.5, seed=seed)


def engines(file):
    sessions = [session(file), session(file, "strict"), peer(file), peer(file, optimize=True)]
    return [lambda feeds, s=s: s.run(None, feeds)[0] for s in sessions]


def conv(image, filters, attributes=""):
    return (
        image,
        f"y = Conv<{attributes}>(x, w, b)".replace("<>", ""),
        {
            "w": weights(*filters),
            "b": normal(filters[0]),
        },
    )


def recurrent(op, gates, attributes):
    directions = 2 if "bidirectional" in attributes else 1
    return (
        (7, 3, 21),
        f"y = {op}<hidden_size=70, {attributes}>(x, w, r)",
        {
            "w": weights(directions, gates * 70, 21, depth=21),
            "r": weights(directions, gates * 70, 70, depth=70),
        },
    )


HEADS = "h = Reshape(x, s) q = Transpose<perm=[0, 2, 1, 3]>(h) k = Transpose<perm=[0, 2, 3, 1]>(h)"
# The input's shape, the nodes, and the constants.
LAYERS = {
    "matrix": ((2, 9, 77), "y = MatMul(x, w)", {"w": weights(77, 35)}),
    "gemm": (
        (5, 64),
        "y = Gemm<transB=1, alpha=0.5>(x, w, b)",
        {"w": weights(9, 64), "b": normal(9)},
    ),
    "pointwise": conv((2, 24, 7, 5), (40, 24, 1, 1)),
    "strided pointwise": conv((2, 24, 7, 6), (40, 24, 1, 1), "strides=[2, 3]"),
    "padded pointwise": conv((2, 24, 7, 5), (40, 24, 1, 1), "pads=[1, 0, 2, 1]"),
    "grouped pointwise": conv((2, 21, 7, 5), (39, 7, 1, 1), "group=3"),
    "stem": conv((2, 3, 21, 19), (20, 3, 7, 7), "strides=[2, 2], pads=[3, 3, 3, 3]"),
    "winograd": conv((2, 35, 15, 14), (70, 35, 3, 3), "pads=[1, 1, 1, 1]"),
    "winograd along a line": conv((1, 64, 90), (64, 64, 5), "pads=[2, 2]"),
    "dilated and grouped": conv((2, 18, 30), (12, 9, 3), "dilations=[2], group=2"),
    "depthwise": conv((2, 11, 9, 9), (11, 1, 3, 3), "group=11"),
    "volume": conv((1, 5, 4, 5, 6), (8, 5, 2, 3, 3)),
    "transposed": ((2, 8, 9), "y = ConvTranspose<strides=[2]>(x, w)", {"w": weights(8, 5, 4)}),
    "lstm": recurrent("LSTM", 4, 'direction="bidirectional"'),
    "gru": recurrent("GRU", 3, "linear_before_reset=1"),
    "attention": (
        (2, 19, 48),
        f"{HEADS} a = MatMul(q, k) d = Mul(a, c) p = Softmax<axis=-1>(d) y = MatMul(p, q)",
        {"s": [0, 0, 2, 24], "c": 0.1},
    ),
    "attention operator": (
        (2, 130, 48),
        "y = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(x, x, x)",
        {},
    ),
}


def layer_model(name, is_open):
    shape, body, constants = LAYERS[name]
    sizes = ["n", *shape[1:]] if is_open else shape
    signature = f"float[{', '.join(map(str, sizes))}] x"
    return shape, build(body, signature, opset=23 if "operator" in name else 17, **constants)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_int16_narrows_every_kind_of_product(name, is_open, tmp_path):
    shape, model = layer_model(name, is_open)
    result, file = convert(model, [{"x": x} for x in normal(16, *shape)], tmp_path, to="int16")
    assert (result.format, result.budget) == ("int16", 0.01)
    assert result.narrow_share == pytest.approx(1)
    for size in (1, 1e-4) if "attention" in name or name in ("lstm", "gru") else (1, 1e-4, 1e6):
        feeds = {"x": size * normal(*shape, seed=1)}
        expected = peer(model).run(None, feeds)[0]
        for run in engines(file):
            # Winograd's output transform magnifies the rounding of its tiles.
            assert relative_error(run(feeds), expected) < (2e-3 if "winograd" in name else 1e-3)


@pytest.mark.parametrize("name", [name for name in LAYERS if "pointwise" in name or "line" in name])
def test_int8_convolutions_by_position(name, tmp_path):
    shape, model = layer_model(name, is_open=True)
    result, file = convert(model, [{"x": x} for x in normal(16, *shape)], tmp_path, to="int8")
    assert result.narrow_share == pytest.approx(1)
    feeds = {"x": normal(*shape, seed=1)}
    fast, strict, *peers = (run(feeds) for run in engines(file))
    for got in (fast, strict):
        assert relative_error(got, peer(model).run(None, feeds)[0]) < 0.02
    # Fast mode rounds a window of several positions to 16 bits instead.
    for got in (
        [fast, *peers] if name in ("pointwise", "strided pointwise", "grouped pointwise") else peers
    ):
        assert relative_error(got, strict) < 1e-3


@pytest.mark.parametrize("to", ["int8", "int16"])
@pytest.mark.parametrize(
    ("signature", "image", "filters"),
    [
        ("float[n, 32, t] x", (32, 20), (16, 32, 1)),
        ("float[n, 32, t] x", (32, 20), (16, 32, 3)),
        ("float[n, 32, 1, t] x", (32, 1, 20), (16, 32, 1, 5)),
        ("float[n, 4, 12, t] x", (4, 12, 20), (16, 4, 3, 3)),
    ],
)
def test_padding_leaves_the_rest_of_a_sequence_alone(to, signature, image, filters, tmp_path):
    model = build("y = Conv(x, w)", signature, w=weights(*filters))
    result, file = convert(model, [{"x": x} for x in normal(16, 1, *image)], tmp_path, to=to)
    assert result.narrow_share == pytest.approx(1)
    x = normal(1, *image, seed=1)
    padded = np.pad(x, [(0, 0)] * len(image) + [(0, 9)], constant_values=-1e4)
    for run in engines(file):
        assert relative_error(run({"x": padded})[..., :-9], run({"x": x})) < 1e-5


def test_masked_tokens_leave_attention_in_int16_alone(tmp_path):
    body = f"{HEADS} a = MatMul(q, k) d = Add(a, mask) p = Softmax<axis=-1>(d) y = MatMul(p, q)"
    model = build(body, "float[n, t, 48] x, float[t] mask", s=[0, 0, 2, 24])
    samples = [{"x": x, "mask": np.zeros(20, np.float32)} for x in normal(16, 1, 20, 48, scale=0.4)]
    result, file = convert(model, samples, tmp_path, to="int16")
    assert result.narrow_share == pytest.approx(1)
    padded = {
        "x": np.pad(samples[0]["x"], [(0, 0), (0, 7), (0, 0)], constant_values=1e3),
        "mask": np.float32([0] * 20 + [-3e38] * 7),
    }
    for run in engines(file):
        assert relative_error(run(padded)[:, :, :20], run(samples[0])) < 2e-5


@pytest.mark.parametrize("kind", ["MatMul", "Conv"])
def test_rotation_keeps_outliers_that_move_between_channels_in_int8(kind, tmp_path):
    """No scale for each channel can help, and 8 bits for each row alone are 2.5% off."""

    def draw(count, seed):
        x = normal(count, 40, 256, seed=seed)
        spikes = np.random.default_rng(seed).integers(256, size=(count, 40, 1))
        np.put_along_axis(x, spikes, 15, axis=-1)
        return [{"x": (rows if kind == "MatMul" else rows.T.copy())[None]} for rows in x]

    w = weights(256, 64) if kind == "MatMul" else weights(64, 256, 1)
    model = build(f"y = {kind}(x, w)", draw(1, 0)[0], w=w)
    result, file = convert(model, draw(32, 0), tmp_path, to="int8", budget=0.021)
    assert result.narrow_share == pytest.approx(1)
    assert any("rotates" in repair.description for repair in result.repairs)
    for run in engines(file):
        for feeds in draw(4, 1):
            assert relative_error(run(feeds), peer(model).run(None, feeds)[0]) < 0.021
    verdict = narrowcast.verify(model.SerializeToString(), tmp_path / "narrow.onnx", draw(4, 1))
    assert verdict.narrow_share == pytest.approx(1)


def test_centring_keeps_a_large_mean_out_of_the_codes(tmp_path):
    w, mean = weights(64, 32), 30 * normal(64)
    model = build("z = Add(x, m) y = Gemm(z, w, b)", "float[n, 64] x", w=w, b=-mean @ w, m=mean)
    result, file = convert(model, [{"x": x} for x in normal(32, 8, 64)], tmp_path, to="int8")
    assert result.narrow_share == pytest.approx(1)
    x = normal(50, 64, seed=1)
    for run in engines(file):
        assert relative_error(run({"x": x}), x @ w) < 0.03


def test_an_input_that_may_be_quiet_is_not_centred(tmp_path):
    w = weights(256, 64)
    model = build("z = Abs(x) y = MatMul(z, w)", "float[n, 256] x", w=w)
    samples = [{"x": x} for x in normal(32, 64, 256)]
    _, file = convert(model, samples, tmp_path, to="int8", budget=0.011)
    x = 0.01 * normal(50, 256, seed=1)
    for run in engines(file):
        assert relative_error(run({"x": x}), abs(x) @ w) < 0.011


def test_attention_in_int16_keeps_the_tail_of_a_long_sequence(tmp_path):
    body = "s = MatMul(q, k) p = Softmax<axis=-1>(s) y = MatMul(p, v)"
    model = build(body, "float[1, 8, 16] q, float[1, 16, t] k, float[1, t, 16] v")

    def draw(tokens, seed):
        """The first token takes nine tenths of the weight, and has a value of nearly zero."""
        q, k = normal(1, 8, 16, scale=0.1, seed=seed), normal(1, 16, tokens, seed=seed)
        v = 1 + normal(1, tokens, 16, seed=seed)
        q[..., 0], k[:, 0], k[:, 0, 0], v[:, 0] = 1, 0, np.log(9 * tokens), 0.01
        return {"q": q, "k": k, "v": v}

    result, file = convert(model, [draw(64, seed) for seed in range(16)], tmp_path, to="int16")
    assert result.narrow_share == pytest.approx(1)
    feeds = draw(9000, 99)
    for run in engines(file):
        assert relative_error(run(feeds), peer(model).run(None, feeds)[0]) < 1e-3
    assert narrowcast.verify(
        model.SerializeToString(), result, feeds
    ).narrow_share == pytest.approx(1)


def test_a_product_that_sums_over_tokens_stays_wide(tmp_path):
    body = "h = MatMul(x, w) t = Transpose<perm=[0, 2, 1]>(h) y = MatMul(t, h)"
    model = build(body, "float[1, n, 32] x", w=weights(32, 32))
    result, _ = convert(model, [{"x": x} for x in normal(16, 1, 40, 32)], tmp_path, to="int16")
    assert [node.tensor for node in result.wide_nodes] == ["y"]


def test_padding_hardly_reaches_its_neighbours_in_a_winograd_tile(tmp_path):
    model = build("y = Conv(x, w)", "float[1, 128, t] x", w=weights(128, 128, 5))
    _, file = convert(model, [{"x": x} for x in normal(16, 1, 128, 90)], tmp_path, to="int16")
    x = normal(1, 128, 89, seed=1)
    padded = np.pad(x, [(0, 0), (0, 0), (0, 9)], constant_values=-80)
    last = engines(file)[0]({"x": padded})[..., -10]
    assert relative_error(last, peer(model).run(None, {"x": x})[0][..., -1]) < 1e-3


def test_a_rounding_that_the_model_has_is_not_narrowed_again(tmp_path):
    model = build("z = MatMul(x, w) y = Sigmoid(z)", "float[n, 64] x", w=weights(64, 64))
    samples = [{"x": x} for x in normal(16, 8, 64)]
    _, first = convert(model, samples, tmp_path, to="int16")
    _, second = convert(first, samples, tmp_path, to="fp16")
    before, after = ([node.op_type for node in file.graph.node] for file in (first, second))
    assert after[: before.index("DequantizeLinear")] == before[: before.index("DequantizeLinear")]


def test_auto_takes_int16_where_the_budget_is_too_tight_for_int8(tmp_path):
    model = build(
        "a = MatMul(x, w) y = MatMul(a, v)",
        "float[n, 512] x",
        w=weights(512, 512),
        v=weights(512, 384),
    )
    result, _ = convert(model, [{"x": x} for x in normal(16, 96, 512)], tmp_path, budget=0.002)
    # In these, 16-bit integers are hardly faster than floats.
    if not re.fullmatch("NEON.*|AVX3", narrowcast.instruction_sets()[0]):
        assert (result.format, result.narrow_share) == ("int16", pytest.approx(1))
    assert result.error <= 0.002
