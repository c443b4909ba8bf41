"""Converting models however they hold their weights, judged by size and by ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

import narrowcast
from support import build, convert, error_in_peer, normal, peer, relative_error, run

BUDGETS = {"fp16": 0.01, "bf16": 0.03, "int8": 0.05, "fp8": 0.1, "int4": 0.25}
# In bytes for each weight, with room for scales and nodes.
SIZES = {"fp16": 2.15, "bf16": 2.15, "int8": 1.25, "fp8": 1.25, "int4": 0.8}


def dense(rows, columns, seed=0):
    return normal(rows, columns, scale=rows**-0.5, seed=seed)


def batches(*shape, dtype=np.float32):
    return lambda seed: {"x": normal(*shape, seed=seed).astype(dtype)}


def assert_shrinks(model, sample, weights, to, folder, **options):
    """To the size of so many `weights`, stored once."""
    options = {"budget": BUDGETS[to]} | options
    result, narrowed = convert(model, map(sample, range(32)), folder, to=to, **options)
    assert result.bytes_after <= SIZES[to] * weights
    assert narrowed.graph.input == model.graph.input
    fresh = [sample(seed) for seed in range(100, 116)]
    if to != "bf16":  # ONNX Runtime has no bf16 arithmetic on a CPU.
        assert error_in_peer(model, narrowed, fresh) <= options["budget"]
    expected = peer(model).run(None, fresh[0])[0]
    got = run(narrowed, fresh[0])[0]
    assert got.dtype == expected.dtype
    assert relative_error(got, expected) <= 2 * options["budget"]
    return result, narrowed


def perceptron(kind, dtype):
    weights = {"w": dense(128, 256), "b": normal(256, scale=0.1), "v": dense(256, 128)}
    body = "h = Gemm(x, w, b) a = Tanh(h) m = MatMul(a, v) y = Add(m, x)"
    typed = {name: array.astype(dtype) for name, array in weights.items()}
    return build(body, f"{kind}[n, 128] x", **typed), weights


@pytest.mark.parametrize(
    ("kind", "dtype", "to"),
    [("double", np.float64, to) for to in BUDGETS]
    + [("float16", np.float16, to) for to in ("bf16", "int8", "fp8", "int4")],
)
def test_models_of_other_floats(kind, dtype, to, tmp_path):
    model, _ = perceptron(kind, dtype)
    result, _ = assert_shrinks(model, batches(8, 128, dtype=dtype), 2 * 128 * 256, to, tmp_path)
    assert result.format == to


@pytest.mark.parametrize("to", ["fp16", "int8", "fp8", "int4"])
def test_bf16_models(to, tmp_path):
    model, weights = perceptron("bfloat16", ml_dtypes.bfloat16)
    samples = [{"x": x} for x in normal(32, 8, 128)]
    budget = max(BUDGETS[to], 0.02)
    result, narrowed = convert(model, samples, tmp_path, to=to, budget=budget)
    assert (result.format, result.weight_share) == (to, 1)
    assert result.bytes_after <= SIZES[to] * 2 * 128 * 256
    assert narrowed.graph.output[0].type.tensor_type.elem_type == TensorProto.BFLOAT16
    x = normal(64, 128)
    expected = np.tanh(x @ weights["w"] + weights["b"]) @ weights["v"] + x
    assert relative_error(run(narrowed, {"x": x.astype(ml_dtypes.bfloat16)})[0], expected) <= budget


def test_what_an_fp16_model_keeps_stays_fp16(tmp_path):
    model, _ = perceptron("float16", np.float16)
    samples = map(batches(8, 128, dtype=np.float16), range(32))
    _, narrowed = convert(model, samples, tmp_path, to="int8", keep="m")
    assert model.graph.initializer[2] in narrowed.graph.initializer


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_fp16_convolutions_and_tables(to, tmp_path):
    body = """e = Gather(table, ids) t = Transpose<perm=[0, 2, 1]>(e) c = Conv(t, w, b)
        n = BatchNormalization(c, g, b, b, g) r = Relu(n) y = Conv(r, v)"""
    weights = {"table": normal(20, 64), "w": normal(128, 64, 3, scale=0.07), "b": normal(128)}
    weights |= {"g": np.exp(normal(128, scale=0.2)), "v": normal(128, 128, 3, scale=0.05)}
    model = build(body, "int64[1, 16] ids", **{k: v.astype(np.float16) for k, v in weights.items()})

    def sample(seed):
        return {"ids": np.random.default_rng(seed).integers(0, 20, (1, 16))}

    assert_shrinks(model, sample, sum(v.size for v in weights.values()), to, tmp_path)


W = dense(128, 256)
COMPUTED = {
    "weight norm": (
        "n = ReduceL2<axes=[0]>(v) u = Div(v, n) w = Mul(u, g)",
        {"v": W, "g": 1 + normal(256, scale=0.1)},
    ),
    "low-rank update": (
        "d = MatMul(a, b) w = Add(v, d)",
        {"v": W, "a": dense(128, 4), "b": normal(4, 256, scale=0.02)},
    ),
    "stored in fp16": ("w = Cast<to=1>(v)", {"v": W.astype(np.float16)}),
    "normalised from fp16": (
        "f = Cast<to=1>(v) w = LpNormalization<axis=0>(f)",
        {"v": W.astype(np.float16)},
    ),
    "split": ("w, rest = Split<axis=1>(v)", {"v": dense(128, 512)}),
}


@pytest.mark.parametrize("to", ["int8", "int4"])
@pytest.mark.parametrize("name", COMPUTED)
def test_weights_that_the_graph_computes(name, to, tmp_path):
    nodes, constants = COMPUTED[name]
    model = build(f"{nodes} y = MatMul(x, w)", "float[n, 128] x", **constants)
    assert_shrinks(model, batches(8, 128), W.size, to, tmp_path)


KEPT = COMPUTED | {
    "scaled": ("w = Mul(v, g)", {"v": W, "g": 2.0}),
    "transposed": ("w = Transpose(v)", {"v": W.T}),
    "transposed from fp16": ("f = Cast<to=1>(v) w = Transpose(f)", {"v": W.T.astype(np.float16)}),
    "codes": ("w = DequantizeLinear(v, s)", {"v": (200 * W).astype(np.int8), "s": 0.005}),
}


@pytest.mark.parametrize("to", ["int4", "fp16"])
@pytest.mark.parametrize("name", KEPT)
def test_keep_pins_a_node_that_only_computes_weights(name, to, tmp_path):
    nodes, constants = KEPT[name]
    body = f"{nodes} h = MatMul(x, w) y = MatMul(h, last)"
    model = build(body, "float[n, 128] x", last=dense(256, 64), **constants)
    for pinned in model.graph.node[:-2]:
        # A product before it would be narrowed like any other.
        keep = [pinned.output[0], *(["d"] if name == "low-rank update" else [])]
        options = {"to": to, "budget": 0.25, "keep": keep}
        result, narrowed = convert(model, map(batches(8, 128), range(16)), tmp_path, **options)
        (kept,) = (node for node in narrowed.graph.node if pinned.output[0] in node.output)
        assert (kept.op_type, result.format) == (pinned.op_type, to)
        before, after = (value_of(pinned.output[0], each) for each in (model, narrowed))
        np.testing.assert_allclose(after, before, rtol=1e-5, atol=1e-8)


def value_of(name, model):
    shown = onnx.ModelProto.FromString(model.SerializeToString())
    shown.graph.output.add(name=name)
    return peer(shown).run([name], batches(8, 128)(0))[0]


@pytest.mark.filterwarnings("ignore:.*too few")
def test_a_model_whose_codes_flip_gets_the_budget_of_its_format(tmp_path):
    # Each input lies just past the middle between two codes, and fp32 rounds it onto the middle.
    body = """up = Add(x, large) a = Sub(up, large)
        q = QuantizeLinear(a, step, zero) d = DequantizeLinear(q, step, zero)
        w = DequantizeLinear(v, fine) y = MatMul(d, w)"""
    constants = {
        "large": 65536.0,
        "step": 1.0,
        "fine": 0.013,
        "zero": np.int8(0),
        "v": (200 * W).astype(np.int8),
    }
    model = build(body, "float[8, 128] x", **constants)
    samples = [{"x": np.floor(x) + 0.501} for x in normal(16, 8, 128, scale=25)]
    x = np.concatenate([sample["x"] for sample in samples])
    own = relative_error(np.round(x.round(2)) @ constants["v"], np.ceil(x) @ constants["v"])
    with pytest.warns(UserWarning, match="quantised already.*budget is 5%"):
        result, narrowed = convert(model, samples, tmp_path)
    assert (result.budget, result.error) == (0.05, pytest.approx(own, rel=0.1))
    assert error_in_peer(model, narrowed, samples) < 1e-6
    assert "quantised already" in narrowcast.convert(model, samples, budget=0.01).failure


def test_an_error_that_is_not_from_the_codes_raises_no_budget():
    body = """q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)
        a = MatMul(d, w) up = Add(a, large) y = Sub(up, large)"""
    model = build(body, "float[8, 128] x", step=0.03125, zero=np.int8(0), w=W, large=2e6)
    samples = [{"x": x} for x in normal(16, 8, 128)]
    result = narrowcast.convert(model, samples)
    assert (result.within_budget, result.budget) == (False, 0.01)
    assert result.failure.endswith("is over the budget of 1%")


def test_a_quantised_original_needs_a_margin_too():
    body = """up = Add(x, large) a = Sub(up, large)
        q = QuantizeLinear(a, step, zero) y = DequantizeLinear(q, step, zero)"""
    model = build(body, "float[1, 128] x", large=65536.0, step=0.7, zero=np.int8(0))
    samples = [{"x": x} for x in normal(24, 1, 128, scale=3)]
    measured = narrowcast.convert(model, samples, budget=0.5).error
    assert (
        "may on new samples" in narrowcast.convert(model, samples, budget=1.01 * measured).failure
    )
    with pytest.warns(UserWarning, match="quantised already"):
        budget = narrowcast.convert(model, samples).budget
    x = normal(500, 128, scale=3, seed=1)
    assert relative_error(np.round((x + 65536 - 65536) / 0.7), np.round(x / 0.7)) <= budget


def test_a_mask_that_absorbs_the_scores_only_in_fp32_is_named():
    body = "s = MatMul(x, w) p = Mul(hidden, fill) u = Add(s, p) y = Softmax(u)"
    model = build(body, "float[8, 128] x, float[8, 1] hidden", w=W, fill=-1e9)
    samples = [{"x": x, "hidden": np.eye(8, 1, dtype="f")} for x in normal(16, 8, 128)]
    assert "adding -1e+09 absorbs" in narrowcast.convert(model, samples, to="fp16").failure


def loop(body, p="", state="x", weights="w"):
    return f"""{p}y, {p}last = Loop(three, yes, {state}, {weights}) <body = {p}step (
        int64 {p}i, bool {p}go, float[4, 160] {p}s, float[160, 160] {p}u
    ) => (bool {p}again, float[4, 160] {p}t, float[160, 160] {p}v) {{
        {p}again = Identity({p}go) {body} }}>"""


CARRIED = {
    "loop": loop("m = MatMul(s, u) t = Tanh(m) v = Identity(u)"),
    "nested loops": loop(
        loop("m = MatMul(in_s, in_u) in_t = Add(in_s, m) in_v = Identity(in_u)", "in_", "s", "u")
        + " t = Tanh(in_y) v = Identity(in_last)"
    ),
    "scan": """last, y = Scan(w, x) <num_scan_inputs = 1, body = step (
        float[160, 160] u, float[160] row) => (float[160, 160] v, float[160] m) {
        v = Identity(u) m = MatMul(row, u) }>""",
}


@pytest.mark.parametrize("to", ["fp16", "int8"])
@pytest.mark.parametrize("name", CARRIED)
def test_weights_that_loops_carry(name, to, tmp_path):
    w = dense(160, 160) / 4
    model = build(CARRIED[name], "float[4, 160] x", "float[4, 160] y", three=3, yes=True, w=w)
    assert_shrinks(model, batches(4, 160), w.size, to, tmp_path)


def test_weights_that_a_loop_changes_stay_carried(tmp_path):
    body = loop("m = MatMul(s, u) t = Tanh(m) v = Transpose(u)")
    constants = {"three": 3, "yes": True, "w": dense(160, 160)}
    model = build(body, "float[4, 160] x", "float[4, 160] y", **constants)
    samples = list(map(batches(4, 160), range(32)))
    _, narrowed = convert(model, samples[:24], tmp_path, to="fp16")
    assert error_in_peer(model, narrowed, samples[24:]) <= 0.01


S = dense(192, 192)
SHARED = {
    "three readers": ("a = MatMul(x, w)", "b = MatMul(p, w)", "y = MatMul(q, w)"),
    "transposed": ("a = MatMul(x, w)", "t = Transpose(w) b = MatMul(p, t)", "y = Gemm(q, w)"),
    "through no-ops": (
        "i = Identity(w) a = MatMul(x, i)",
        "c = Cast<to=1>(w) b = MatMul(p, c)",
        "y = Gemm<transB=1>(q, w)",
    ),
    "widened by each": (
        "c = Cast<to=1>(half) a = MatMul(x, c)",
        "d = Cast<to=1>(half) t = Transpose(d) b = MatMul(p, t)",
        "e = Cast<to=1>(half) y = MatMul(q, e)",
    ),
    "stored again": ("a = MatMul(x, w)", "b = MatMul(p, copy)", "y = Gemm<transB=1>(q, turned)"),
}


def shared(name):
    body = "{} p = Add(a, x) {} q = Add(b, p) {}".format(*SHARED[name])
    return build(body, "float[n, 192] x", w=S, half=S.astype(np.float16), copy=S, turned=S.T.copy())


@pytest.mark.parametrize("to", ["fp16", "int8", "fp8", "int4"])
@pytest.mark.parametrize("name", SHARED)
def test_shared_weights_are_stored_once(name, to, tmp_path):
    assert_shrinks(shared(name), batches(8, 192), S.size, to, tmp_path)


def three_heads(w):
    body = "a = MatMul(x, w) b = MatMul(u, w) c = MatMul(v, w) y = Concat<axis=0>(a, b, c)"
    return build(body, "float[n, 192] x, float[n, 192] u, float[n, 192] v", w=w)


def test_shared_weights_get_gptq_from_all_their_readers(tmp_path):
    """Each input lies in a few directions of its own. Rounding to nearest is 8% off."""
    bases = normal(3, 8, 192)

    def sample(seed):
        return dict(zip("xuv", normal(3, 64, 8, seed=seed) @ bases, strict=True))

    result, _ = assert_shrinks(three_heads(S), sample, S.size, "int4", tmp_path, budget=0.055)
    assert {made.tensor for made in result.repairs if "cancel" in made.description} == {*"abc"}


def test_shared_weights_are_smoothed_once(tmp_path):
    gain = np.ones(192, np.float32)
    gain[[3, 20]] = 200

    def sample(seed):
        return dict(zip("xuv", normal(3, 8, 192, seed=seed) * gain, strict=True))

    result, _ = assert_shrinks(three_heads(S / gain[:, None]), sample, S.size, "int8", tmp_path)
    assert result.narrow_share == pytest.approx(1)


def test_a_convolution_on_several_scales_is_stored_once(tmp_path):
    body = """a = Conv(x, w, b) n = BatchNormalization(a, g, b, b, g) r = Relu(n)
        c = Conv(r, w, g) m = BatchNormalization(c, g, g, b, g) y = Conv(m, w, b)"""
    w = normal(64, 64, 3, 3, scale=0.04)
    vectors = {"b": normal(64, scale=0.1), "g": np.exp(normal(64, scale=0.2))}
    model = build(body, "float[1, 64, 9, 9] x", w=w, **vectors)
    result, _ = assert_shrinks(model, batches(1, 64, 9, 9), w.size, "int8", tmp_path)
    assert result.narrow_share == pytest.approx(1)


@pytest.mark.parametrize("to", ["fp16", "int8", "int4"])
@pytest.mark.parametrize("flags", [(True,), (True, False)])
def test_branches_that_share_weights(flags, to, tmp_path):
    body = """y = If(flag) <then_branch = t () => (float[8, 192] p) { p = MatMul(x, w) },
        else_branch = e () => (float[8, 192] q) { n = Neg(x) q = MatMul(n, w) }>"""
    model = build(body, "float[8, 192] x, bool flag", w=S)

    def sample(seed, flags=flags):
        return {"x": normal(8, 192, seed=seed), "flag": np.array(flags[seed % 3 % len(flags)])}

    _, narrowed = assert_shrinks(model, sample, S.size, to, tmp_path)
    assert error_in_peer(model, narrowed, [sample(0, [False])]) <= BUDGETS[to]


def trained_with_quantization():
    """As PyTorch exports it."""
    body = """xq = QuantizeLinear(x, xs, xz) xd = DequantizeLinear(xq, xs, xz)
        wq = QuantizeLinear<axis=0>(w, ws, wz) wd = DequantizeLinear<axis=0>(wq, ws, wz)
        t = Transpose(wd) h = MatMul(xd, t) r = Relu(h)
        rq = QuantizeLinear(r, xs, xz) rd = DequantizeLinear(rq, xs, xz)
        vq = QuantizeLinear(v, vs, vz) vd = DequantizeLinear(vq, vs, vz) y = Gemm(rd, vd)"""
    constants = {"xs": 0.03, "xz": np.uint8(128), "vs": 0.003, "vz": np.uint8(120)}
    constants |= {"ws": np.linspace(0.002, 0.004, 256, dtype="f"), "wz": np.zeros(256, np.int8)}
    return build(body, "float[n, 128] x", w=W.T.copy(), v=dense(256, 128), **constants)


def test_trained_quantization_is_stored_as_it_is(tmp_path):
    model = trained_with_quantization()
    result, narrowed = assert_shrinks(model, batches(8, 128), 2 * W.size, "int8", tmp_path)
    assert (result.format, result.weight_share) == ("int8", 1)
    assert result.narrow_share == pytest.approx(1)
    x = batches(8, 128)(50)
    np.testing.assert_array_equal(peer(narrowed).run(None, x)[0], peer(model).run(None, x)[0])


def test_trained_quantization_goes_on_to_int4(tmp_path):
    model, sample = trained_with_quantization(), batches(8, 128)
    assert assert_shrinks(model, sample, 2 * W.size, "int4", tmp_path)[0].format == "int4"
    # What int4 would spoil keeps its codes.
    result, _ = convert(model, map(sample, range(32)), tmp_path, to="int4", budget=0.02)
    assert result.bytes_after <= SIZES["int8"] * 2 * W.size


@pytest.mark.parametrize("depth", [24, 48, 100, 131])
@pytest.mark.parametrize("layer", ["MatMul(x, w)", "Gemm<transB=1>(x, t)"])
def test_int4_at_any_width(layer, depth, tmp_path):
    w = dense(depth, 501)
    model = build(f"y = {layer}", f"float[n, {depth}] x", w=w, t=w.T.copy())
    _, narrowed = assert_shrinks(model, batches(8, depth), w.size, "int4", tmp_path)
    for rows in (1, 5):
        x = batches(rows, depth)(50)
        assert relative_error(run(narrowed, x)[0], peer(narrowed).run(None, x)[0]) < 1e-5


LENGTH = "shape = Shape(x) n = Gather(shape, zero)"
STEPS = f"{LENGTH} steps = Range(zero, n, one) f = Cast<to=1>(steps) p = Unsqueeze(f, second)"
WAVES = "s = Sin(angles) c = Cos(angles) r = Mul(h, c) z = Add(r, s)"
POSITIONAL = {
    "range": f"{STEPS} angles = Mul(p, rates) {WAVES}",
    "outer product": f"{STEPS} angles = MatMul(p, rates) {WAVES}",
    "running sum": f"p = CumSum(mask, zero) angles = Mul(p, rates) {WAVES}",
    "ids": f"p = Cast<to=1>(ids) angles = Mul(p, rates) {WAVES}",
    "float positions": f"angles = Mul(times, rates) {WAVES}",
    "table": f"""{LENGTH} at = Range(zero, n, one) p = Gather(table, at)
        angles = Mul(p, rates) {WAVES}""",
    "distance to the end": f"""{STEPS} total = Cast<to=1>(n) d = Sub(p, total) e = Mul(d, rates)
        g = Tanh(e) k = Add(g, unit) z = Mul(h, k)""",
    "mean": """a = Abs(h) b = Add(a, unit) m = Mul(b, mask) total = ReduceSum(m, first)
        count = ReduceSum(mask, first) mean = Div(total, count) z = Mul(h, mean)""",
}


@pytest.mark.parametrize("to", ["fp16", "bf16"])
@pytest.mark.parametrize("name", POSITIONAL)
def test_positions_stay_right_at_any_length(name, to, tmp_path):
    longest = 40_000
    inputs = "float[t, 16] x, float[t, 1] mask, int64[t, 1] ids, float[t, 1] times"
    constants = {"zero": 0, "one": 1, "first": [0], "second": [1], "unit": 1.0}
    constants |= {"rates": np.geomspace(0.9, 0.01, 64, dtype="f")[None]}
    constants |= {"table": np.arange(longest, dtype="f")[:, None]}
    body = f"h = MatMul(x, w) {POSITIONAL[name]} y = MatMul(z, v)"
    model = build(body, inputs, w=dense(16, 64), v=dense(64, 8), **constants)

    def sample(length, seed=0):
        ids = np.arange(length)[:, None]
        x = normal(length, 16, seed=seed)
        return {"x": x, "mask": np.ones((length, 1), "f"), "ids": ids, "times": ids.astype("f")}

    result, narrowed = convert(model, [sample(12, seed) for seed in range(24)], tmp_path, to=to)
    assert result.narrow_share > 0.95
    # The last rows are the ones that a rounded count would spoil.
    expected = peer(model).run(None, sample(longest))[0][-16:]
    got = run(narrowed, sample(longest), "strict")[0][-16:]
    assert relative_error(got, expected) <= BUDGETS[to]


def test_a_size_that_only_scales_keeps_no_layer_wide(tmp_path):
    body = """q = MatMul(x, w) shape = Shape<start=1>(q) d = Cast<to=1>(shape) root = Sqrt(d)
        s = Div(q, root) r = Relu(s) y = MatMul(r, v)"""
    model = build(body, "float[n, m] x", w=dense(16, 64), v=dense(64, 8))
    result, _ = convert(model, map(batches(4, 16), range(24)), tmp_path, to="fp16")
    assert result.narrow_share == pytest.approx(1)


SELECTIONS = {
    "suppression": """turned = Transpose(scores) s = Unsqueeze(turned, first)
        b = Unsqueeze(boxes, first) kept = NonMaxSuppression(b, s, most, half, half)
        chosen = Gather<axis=1>(kept, two) y = Gather(boxes, chosen)""",
    "the best of those above a threshold": """above = Greater(scores, half) f = Cast<to=1>(above)
        total = ReduceSum<keepdims=0>(f) n = Cast<to=7>(total) k = Unsqueeze(n, first)
        best, order = TopK<axis=0>(scores, all) chosen = Slice(order, first, k)
        y = Gather(boxes, chosen)""",
    "nonzero": """over = Sub(scores, half) r = Relu(over) at = NonZero(r) chosen = Gather(at, zero)
        y = Gather(boxes, chosen)""",
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_selecting_rows_keeps_no_layer_wide(name):
    body = f"""h = MatMul(x, w) a = Relu(h) boxes = MatMul(a, v) g = MatMul(x, u)
        logits = MatMul(g, c) scores = Sigmoid(logits) {SELECTIONS[name]}"""
    constants = {"w": W, "v": dense(256, 4), "u": dense(128, 64), "c": dense(64, 1)}
    constants |= {"first": [0], "most": [20], "all": [32], "half": [0.5], "two": 2, "zero": 0}
    model = build(body, "float[32, 128] x", **constants)
    samples = map(batches(32, 128), range(24))
    result = narrowcast.convert(
        model.SerializeToString(), samples, to="int8", budget=0.5, metric=lambda *_: 0.0
    )
    assert result.narrow_share == pytest.approx(1)
