"""Narrowed files, judged by onnx's checker and by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper

import narrowcast
from support import (
    build,
    codes,
    convert,
    error_in_peer,
    mlp,
    mlp_samples,
    normal,
    peer,
    relative_error,
    session,
)

BUDGETS = {"fp16": 0.01, "bf16": 0.03, "int8": 0.05, "auto": 0.01}


def cnn(opset=17):
    body = """c = Conv<pads=[1, 1, 1, 1]>(x, w1) n = BatchNormalization(c, g, b, b, g) r = Relu(n)
        d = Conv<pads=[1, 1, 1, 1], group=24>(r, w2, b) e = Conv(d, w3, b) s = Add(e, r)
        t = Relu(s) p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(t) f = Flatten(p)
        y = Gemm(f, w4, b)"""
    weights = {"w1": normal(24, 3, 3, 3, scale=0.2), "w2": normal(24, 1, 3, 3, scale=0.3)}
    weights |= {"w3": normal(24, 24, 1, 1, scale=0.2), "w4": normal(384, 24, scale=0.05)}
    weights |= {"g": np.exp(normal(24, scale=0.2)), "b": normal(24, scale=0.1)}
    model = build(body, "float[n, 3, 8, 8] x", opset=opset, **weights)
    return model, lambda seed: {"x": normal(2, 3, 8, 8, seed=seed)}


def transformer():
    body = """n = LayerNormalization(x, g) q = MatMul(n, wq) k = MatMul(n, wk) v = MatMul(n, wv)
        t = Transpose<perm=[0, 2, 1]>(k) s = MatMul(q, t) d = Div(s, seven) m = Add(d, mask)
        p = Softmax(m) a = MatMul(p, v) r = Add(a, x) u = MatMul(r, wu) h = Gelu(u)
        o = MatMul(h, wo) y = Add(o, r)"""
    weights = {f"w{name}": normal(48, 48, scale=0.14, seed=ord(name)) for name in "qkvuo"}
    inputs = "float[1, length, 48] x, float[length] mask"
    model = build(body, inputs, opset=20, g=np.ones(48, np.float32), seven=7.0, **weights)

    def sample(seed):
        mask = np.zeros(5 + seed % 7, np.float32)
        mask[-2:] = np.finfo(np.float32).min
        return {"x": normal(1, len(mask), 48, seed=seed), "mask": mask}

    return model, sample


def embedding():
    body = "e = Gather(table, ids) y = MatMul(e, w)"
    model = build(body, "int64[n] ids", table=normal(256, 32), w=normal(32, 16))
    return model, lambda seed: {"ids": codes(np.uint8, 5 + seed % 50).astype(np.int64)}


def lstm():
    weights = {"w": normal(1, 128, 16, scale=0.2), "r": normal(1, 128, 32, scale=0.1)}
    model = build("y, h = LSTM<hidden_size=32>(x, w, r)", "float[t, 1, 16] x", "y, h", **weights)
    return model, lambda seed: {"x": normal(6, 1, 16, seed=seed)}


def branches():
    body = """y = If(flag) <then_branch = t () => (float[4, 32] p) { p = MatMul(x, taken) },
                            else_branch = e () => (float[4, 32] q) { q = MatMul(x, other) }>"""
    weights = {"taken": normal(32, 32), "other": normal(32, 32, seed=1)}
    model = build(body, "float[4, 32] x, bool flag", **weights)
    return model, lambda seed: {"x": normal(4, 32, seed=seed), "flag": np.array(seed % 3 > 0)}


MODELS = {
    "mlp": lambda: (mlp(), lambda seed: {"x": normal(4, 32, seed=seed)}),
    "cnn": cnn,
    "opset 8 cnn": lambda: cnn(8),
    **{make.__name__: make for make in (transformer, embedding, lstm, branches)},
}


@pytest.mark.parametrize("to", BUDGETS)
@pytest.mark.parametrize("name", MODELS)
def test_file_is_standard_smaller_and_within_budget(name, to, tmp_path):
    model, sample = MODELS[name]()
    # With the default goal, what auto picks depends on the processor.
    result, narrowed = convert(model, map(sample, range(32)), tmp_path, to=to, goal="size")
    assert result.error <= result.budget == BUDGETS[to]
    assert narrowed.graph.input == model.graph.input
    assert [(port.name, port.type.tensor_type.elem_type) for port in narrowed.graph.output] == [
        (port.name, TensorProto.FLOAT) for port in model.graph.output
    ]
    assert result.bytes_after == (tmp_path / "narrow.onnx").stat().st_size
    assert result.bytes_after < 0.65 * model.ByteSize()
    fresh = [sample(seed) for seed in range(100, 116)]
    files = model.SerializeToString(), tmp_path / "narrow.onnx"
    assert narrowcast.verify(*files, fresh, budget=BUDGETS[to]).within_budget
    if to != "bf16":  # ONNX Runtime has no bf16 arithmetic on a CPU.
        assert error_in_peer(model, narrowed, fresh) <= BUDGETS[to]


def test_auto_for_speed_is_within_budget(tmp_path):
    _, narrowed = convert(mlp(), mlp_samples(), tmp_path)
    assert error_in_peer(mlp(), narrowed, mlp_samples(seed=1)) <= 0.01


@pytest.mark.parametrize("name", ["mlp", "cnn", "transformer"])
def test_int8_products_cannot_saturate(name, tmp_path):
    model, sample = MODELS[name]()
    graph = convert(model, map(sample, range(32)), tmp_path, to="int8")[1].graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    operands = [n.input[1] for n in graph.node if n.op_type in ("MatMulInteger", "ConvInteger")]
    operands += [n.input[0] for n in graph.node if n.op_type == "DequantizeLinear"]
    weights = [constants[name] for name in operands if np.ndim(constants.get(name)) > 1]
    assert weights
    for array in weights:
        assert array.dtype == np.uint8 or np.abs(array.astype(int)).max() <= 64


def rows_engines(narrowed):
    """Each takes a batch and returns its results."""
    file = narrowed.SerializeToString()
    sessions = [narrowcast.InferenceSession(file, mode=mode) for mode in ("fast", "strict")]
    sessions += [peer(narrowed, optimize=optimize) for optimize in (False, True)]
    return [lambda x, session=session: session.run(None, {"x": x})[0] for session in sessions]


@pytest.mark.parametrize("layer", ["m = MatMul(x, w) y = Add(m, b)", "y = Gemm<transB=1>(x, t, b)"])
def test_int8_rows_do_not_depend_on_their_batch(layer, tmp_path):
    w, b = normal(37, 70), normal(70, scale=0.01)
    model = build(layer, "float[n, 37] x", w=w, t=w.T.copy(), b=b)
    result, narrowed = convert(model, ({"x": x} for x in normal(32, 4, 37)), tmp_path, to="int8")
    assert result.narrow_share == pytest.approx(1)
    # Far smaller and far larger than any sample, all zeros, and not finite.
    sizes = np.array([[1], [0.01], [1e6], [0], [1], [1], [1]], np.float32)
    x = normal(7, 37, seed=5) * sizes
    x[4, 36], x[5, 0] = np.nan, np.inf
    finite = [0, 1, 2, 3, 6]
    expected = x[finite].astype(np.float64) @ w + b
    for run in rows_engines(narrowed):
        y = run(x)
        errors = np.linalg.norm(y[finite] - expected, axis=1) / np.linalg.norm(expected, axis=1)
        assert errors.max() < 0.03
        assert np.isnan(y[4:6]).all()
        for row in finite:  # Only the order of fp32 sums may change with the batch.
            alone = run(x[row : row + 1])[0]
            assert np.linalg.norm(alone - y[row]) <= 1e-6 * np.linalg.norm(alone)
        assert run(x[:0]).shape == (0, 70)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(narrowed.SerializeToString(), options)
    fused = {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    assert fused & {"MatMulIntegerToFloat", "QGemm"}


@pytest.mark.parametrize(
    ("tail", "wide"),
    [
        pytest.param("square = Mul(big, big) y = Sqrt(square)", set(), id="repaired"),
        pytest.param("huge = Mul(big, big) s = Add(huge, gain) y = Log(s)", {"huge", "s", "y"}),
    ],
)
def test_overflowing_nodes_are_repaired_or_stay_wide(tail, wide, tmp_path):
    body = f"m = MatMul(x, w) big = Mul(m, gain) {tail}"
    model = build(body, "float[4, 32] x", w=normal(32, 32), gain=100.0)
    result, narrowed = convert(model, mlp_samples(), tmp_path, to="fp16")
    assert {node.name for node in result.wide_nodes} == wide
    assert result.repairs or wide
    assert error_in_peer(model, narrowed, mlp_samples(seed=1)) <= 0.01


@pytest.mark.parametrize("tail", ["y = Mul(m, large)", "s = Mul(m, gain) y = Mul(s, s)"])
def test_fp16_does_not_overflow_on_inputs_four_times_as_large(tail, tmp_path):
    # The samples reach about a third of fp16's range.
    weights = {"w": normal(32, 32, scale=32**-0.5), "large": 6000.0, "gain": 35.0}
    model = build(f"m = MatMul(x, w) {tail}", "float[4, 32] x", **weights)
    result, narrowed = convert(model, mlp_samples(), tmp_path, to="fp16")
    assert result.narrow_share == pytest.approx(1)
    strict = narrowcast.InferenceSession(narrowed.SerializeToString(), mode="strict")
    for feeds in mlp_samples():
        larger = {"x": 4 * feeds["x"]}
        got, expected = (session.run(None, larger)[0] for session in (strict, peer(model)))
        assert np.linalg.norm(got - expected) <= 0.01 * np.linalg.norm(expected)


def test_layers_that_decide_a_length_stay_wide(tmp_path):
    body = """h = MatMul(x, w) d = MatMul(h, v) e = Sigmoid(d) total = ReduceSum<keepdims=0>(e)
        whole = Ceil(total) n = Cast<to=7>(whole) steps = Range(zero, n, one)
        m = MatMul(x, u) y = Gather<axis=1>(m, steps)"""
    weights = {"w": normal(32, 8, scale=0.2), "v": normal(8, 2), "u": normal(32, 64)}
    model = build(body, "float[4, 32] x", zero=0, one=1, **weights)
    for to in ("fp16", "int8"):
        result, _ = convert(model, mlp_samples(), tmp_path, to=to)
        assert {node.tensor for node in result.wide_nodes if node.op == "MatMul"} == {"h", "d"}


def test_index_arithmetic_stays_wide(tmp_path):
    body = """m = MatMul(x, w) n = Shape<end=1>(x) f = Cast<to=1>(n) part = Mul(f, share)
        end = Cast<to=7>(part) y = Slice(m, start, end)"""
    model = build(body, "float[n, 32] x", w=normal(32, 32), share=0.5, start=[0])
    _, narrowed = convert(model, mlp_samples(), tmp_path, to="fp16")
    # No sample is this long, and fp16 cannot count that far.
    assert peer(narrowed).run(None, {"x": normal(4102, 32)})[0].shape == (2051, 32)


@pytest.mark.parametrize("to", ["fp16", "int8"])
def test_unreached_branches_stay_wide(to, tmp_path):
    model, sample = branches()
    samples = [sample(seed) | {"flag": np.array(True)} for seed in range(24)]
    result, narrowed = convert(model, samples, tmp_path, to=to)
    assert [node.name for node in result.wide_nodes] == ["q"]
    assert error_in_peer(model, narrowed, [sample(0) | {"flag": np.array(False)}]) < 1e-6


@pytest.mark.parametrize("to", ["fp16", "int8"])
def test_a_weight_that_one_reader_needs_wide_does_not_grow_the_file(to):
    model, sample = branches()
    for attribute in model.graph.node[0].attribute:
        attribute.g.node[0].input[1] = "taken"
    del model.graph.initializer[1]
    samples = [sample(seed) | {"flag": np.array(True)} for seed in range(24)]
    result = narrowcast.convert(model.SerializeToString(), samples, to=to)
    assert result.failure or result.bytes_after <= 1.1 * result.bytes_before


@pytest.mark.parametrize(
    ("model", "options", "failure"),
    [
        (mlp(), {"to": "int8", "budget": 1e-5}, "no node can be narrowed"),
        (mlp(), {"to": "fp16", "budget": 1e-12}, "original's own error"),
        (build("y = Relu(x)", "float[4, 32] x"), {"to": "int8"}, "no node can be narrowed"),
    ],
)
def test_failure_says_why_and_saves_nothing(model, options, failure, tmp_path):
    result = narrowcast.convert(model.SerializeToString(), mlp_samples(), **options)
    assert (result.error, result.within_budget) == (np.inf, False)
    with pytest.raises(narrowcast.Error, match=failure):
        result.save(tmp_path / "narrow.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("count", [1, 4])
def test_few_samples_give_a_warning(count):
    with pytest.warns(UserWarning, match="too few"):
        narrowcast.convert(mlp().SerializeToString(), mlp_samples(count), to="fp16")


def test_repeated_samples_count_once():
    with pytest.warns(UserWarning, match="32 samples repeat"):
        narrowcast.convert(mlp().SerializeToString(), mlp_samples(16) * 3, to="fp16")


@pytest.mark.parametrize(("to", "budget", "size"), [("fp8", 0.05, 0.7), ("int4", 0.1, 0.4)])
@pytest.mark.parametrize("name", MODELS)
def test_fp8_and_int4(name, to, budget, size, tmp_path):
    model, sample = MODELS[name]()
    result, narrowed = convert(model, map(sample, range(32)), tmp_path, to=to)
    assert result.budget == budget
    assert result.bytes_after < size * model.ByteSize()
    assert error_in_peer(model, narrowed, [sample(seed) for seed in range(100, 132)]) <= budget


@pytest.mark.parametrize(
    ("to", "stored"),
    [
        ("fp16", TensorProto.FLOAT16),
        ("bf16", TensorProto.BFLOAT16),
        ("int8", TensorProto.UINT8),
        ("fp8", TensorProto.FLOAT8E4M3FN),
        ("int4", TensorProto.INT4),
    ],
)
def test_weights_only_leaves_the_model_linear(to, stored, tmp_path):
    model = build("y = MatMul(x, w)", "float[4, 32] x", w=normal(32, 64))
    result, narrowed = convert(model, mlp_samples(), tmp_path, to=to, weights_only=True, budget=0.2)
    assert (result.narrow_share, result.weight_share) == (0, 1)
    assert max(narrowed.graph.initializer, key=lambda t: np.prod(t.dims)).data_type == stored
    # Any rounding of activations would break this.
    a, b = normal(2, 4, 32)
    ya, yb, both = (peer(narrowed, optimize=True).run(None, {"x": x})[0] for x in (a, b, a + b))
    np.testing.assert_allclose(ya + yb, both, atol=1e-4)


@pytest.mark.parametrize("to", ["fp16", "int8", "int4"])
@pytest.mark.parametrize("pattern", ["/head/[0]", "/head/*", "m", "MatMul"])
def test_keep_pins_by_name_output_or_operator(pattern, to, tmp_path):
    model = mlp()
    model.graph.node[2].name = "/head/[0]"
    result, narrowed = convert(model, mlp_samples(), tmp_path, to=to, keep=pattern)
    assert [node.tensor for node in result.wide_nodes if "pinned" in node.reason] == ["m"]
    wide = [t for t in narrowed.graph.initializer if t.data_type == TensorProto.FLOAT]
    assert model.graph.initializer[2].raw_data in [tensor.raw_data for tensor in wide]
    assert result.bytes_after < 0.8 * result.bytes_before


def test_keep_pins_a_conv_before_a_batch_normalization(tmp_path):
    model, sample = cnn()
    result, _ = convert(model, map(sample, range(32)), tmp_path, to="int8", keep="c")
    assert [node.op for node in result.wide_nodes if "pinned" in node.reason] == ["Conv"]


def test_a_pattern_that_matches_nothing_is_refused():
    with pytest.raises(narrowcast.Error, match="haed"):
        narrowcast.convert(mlp().SerializeToString(), mlp_samples(), keep=["m", "haed*"])


def test_auto_for_size_shrinks_as_the_budget_grows(tmp_path):
    sizes = []
    for budget in (1e-5, 0.002, 0.03, 0.3):
        result, narrowed = convert(mlp(), mlp_samples(), tmp_path, goal="size", budget=budget)
        assert error_in_peer(mlp(), narrowed, mlp_samples(seed=1)) <= budget
        sizes.append((result.format, result.bytes_after / result.bytes_before))
    assert [name for name, _ in sizes] == ["unchanged", "fp16", "int8", "int4"]
    assert [size for _, size in sizes] == pytest.approx([1, 0.52, 0.3, 0.2], abs=0.03)


@pytest.mark.parametrize("to", ["fp16", "int8", "fp8", "int4", "auto"])
@pytest.mark.parametrize("head", ["t = Transpose(w) y = MatMul(h, t)", "y = Gemm<transB=1>(h, w)"])
def test_tied_embeddings_are_stored_once(head, to, tmp_path):
    model = build(f"e = Gather(w, ids) h = Tanh(e) {head}", "int64[n] ids", w=normal(256, 64))
    samples = [{"ids": ids} for ids in codes(np.uint8, 40, 8).astype(np.int64)]
    result, narrowed = convert(model, samples[:24], tmp_path, to=to, goal="size")
    assert sum(np.prod(tensor.dims) >= 256 * 64 for tensor in narrowed.graph.initializer) == 1
    assert result.bytes_after < (0.52 if to == "fp16" else 0.3) * result.bytes_before
    assert error_in_peer(model, narrowed, samples[24:]) <= result.budget


def test_no_node_is_narrow_alone_between_two_casts(tmp_path):
    body = "m = MatMul(x, w) a = Sin(m) lone = Tanh(a) y = Sin(lone)"
    model = build(body, "float[4, 32] x", w=normal(32, 32, scale=0.1))
    result, narrowed = convert(model, mlp_samples(), tmp_path, to="fp16", keep="Sin")
    assert {node.tensor for node in result.wide_nodes} == {"a", "lone", "y"}
    operators = [node.op_type for node in narrowed.graph.node]
    assert operators == ["Cast", "MatMul", "Cast", "Sin", "Tanh", "Sin"]


def outlier_channels():
    gain = np.ones(32, np.float32)
    gain[[3, 20]] = 80
    weights = {"gain": gain, "w": normal(32, 32) / gain[:, None]}
    return build("a = Mul(x, gain) y = MatMul(a, w)", "float[4, 32] x", **weights), (4, 32)


def uneven_depthwise_channels():
    gain = np.geomspace(0.03, 30, 16, dtype=np.float32).reshape(16, 1, 1, 1)
    weights = {"w1": normal(16, 8, 1, 1) * gain, "w2": normal(16, 1, 3, 3) / gain}
    body = "c = Conv(x, w1) r = Relu(c) y = Conv<group=16>(r, w2)"
    return build(body, "float[1, 8, 8, 8] x", **weights), (1, 8, 8, 8)


@pytest.mark.parametrize(
    ("make", "repair"), [(outlier_channels, "outliers"), (uneven_depthwise_channels, "evens out")]
)
def test_integer_repairs_keep_every_product_narrow(make, repair, tmp_path):
    model, shape = make()
    samples = [{"x": x} for x in normal(64, *shape)]
    naive = narrowcast.explain(model.SerializeToString(), samples=samples, as_format="int8")
    assert naive.error > 0.1
    result, narrowed = convert(model, samples[:32], tmp_path, to="int8")
    assert result.narrow_share == pytest.approx(1)
    assert [made.tensor for made in result.repairs if repair in made.description] == ["y"]
    assert error_in_peer(model, narrowed, samples[32:]) <= 0.05


@pytest.mark.parametrize(("kind", "dtype"), [("float16", "f2"), ("float", "f4"), ("double", "f8")])
def test_layers_are_evened_out_in_any_float_and_keep_sharing_their_weights(kind, dtype, tmp_path):
    gain = np.geomspace(0.03, 30, 16).reshape(16, 1, 1, 1)
    weights = {"w1": normal(16, 8, 1, 1) * gain, "w2": normal(16, 1, 3, 3) / gain}
    body = """c = Conv(x, w1) r = Relu(c) a = Conv<group=16>(r, w2)
        n = Neg(x) d = Conv(n, w1) s = Relu(d) b = Conv<group=16>(s, w2) y = Sub(a, b)"""

    def towers(kind, dtype):
        typed = {name: array.astype(dtype) for name, array in weights.items()}
        return build(body, f"{kind}[1, 8, 8, 8] x", **typed)

    samples = [{"x": x} for x in normal(33, 1, 8, 8, 8)]
    result, narrowed = convert(towers(kind, dtype), samples[1:], tmp_path, to="int8")
    assert result.narrow_share == pytest.approx(1)
    assert [made.tensor for made in result.repairs if "evens" in made.description] == ["a", "b"]
    assert (
        sum(len(tensor.dims) == 4 and tensor.dims[1] == 8 for tensor in narrowed.graph.initializer)
        == 1
    )
    got = session(narrowed).run(None, {"x": samples[0]["x"].astype(dtype)})[0]
    assert relative_error(got, peer(towers("float", "f4")).run(None, samples[0])[0]) <= 0.05


def test_a_tied_head_gets_its_own_copy_where_it_needs_a_repair(tmp_path):
    gain, table = np.ones(64, np.float32), normal(512, 64)
    gain[:2], table[:, :2] = 300, table[:, :2] / 300
    body = "e = Gather(table, ids) h = Add(e, x) g = Mul(h, gain) y = Gemm<transB=1>(g, table)"
    model = build(body, "int64[4] ids, float[4, 64] x", table=table, gain=gain)
    ids = np.random.default_rng(0).integers(0, 512, (64, 4))
    samples = [{"ids": row, "x": x} for row, x in zip(ids, normal(64, 4, 64, scale=3), strict=True)]
    result, narrowed = convert(model, samples[:32], tmp_path, to="int8")
    assert result.narrow_share == pytest.approx(1)
    assert result.bytes_after < 0.6 * result.bytes_before
    assert error_in_peer(model, narrowed, samples[32:]) <= 0.05


def test_a_repair_is_reported_when_the_model_is_also_narrowed_further():
    body = "s = Mul(x, x) d = Div(s, n) f = Cast<to=1>(d) y = MatMul(f, w)"
    model = build(body, "float16[4, 32] x", n=np.float16(64), w=normal(32, 32))
    samples = [{"x": x.astype(np.float16)} for x in normal(16, 4, 32, scale=200)]
    with pytest.warns(UserWarning, match="own error"):
        result = narrowcast.convert(model.SerializeToString(), samples, to="int8")
    assert result.format == "int8"
    assert "d" in [repair.tensor for repair in result.repairs]


def test_an_fp16_model_that_overflows_by_itself_is_repaired(tmp_path):
    model = build("s = Mul(x, x) y = Div(s, n)", "float16[4, 32] x", n=np.float16(64))
    samples = [{"x": x.astype(np.float16)} for x in normal(16, 4, 32, scale=200)]
    with pytest.warns(UserWarning, match="own error"):
        result = narrowcast.convert(model.SerializeToString(), samples, to="fp16")
    assert not narrowcast.convert(model, samples, to="fp16", keep="y").within_budget
    result.save(tmp_path / "mended.onnx")
    assert [repair.tensor for repair in result.repairs] == ["y"]
    mended = narrowcast.InferenceSession(tmp_path / "mended.onnx", mode="strict")
    expected = samples[0]["x"].astype(np.float64) ** 2 / 64
    np.testing.assert_allclose(mended.run(None, samples[0])[0], expected, rtol=1e-3)


@pytest.mark.parametrize(("size", "gain"), [(100, 500), (1e-3, 1e-4)])
def test_a_gain_is_not_folded_into_fp16_weights_that_cannot_hold_it(size, gain, tmp_path):
    weights = {"w": normal(16, 16, 1, 1, scale=size).astype(np.float16), "gain": np.float16(gain)}
    model = build("c = Conv(x, w) y = Mul(c, gain)", "float16[1, 16, 4, 4] x", **weights)
    pictures = normal(24, 1, 16, 4, 4, scale=0.01 if size > 1 else 5000).astype(np.float16)
    result, _ = convert(model, ({"x": x} for x in pictures), tmp_path, to="int8")
    assert result.narrow_share == pytest.approx(1)


def test_a_large_model_takes_shortcuts_that_leave_its_verdict_whole(tmp_path):
    nodes = [f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(8)]
    weights = {f"w{i}": normal(512, 512, scale=512**-0.5, seed=i) for i in range(8)}
    model = build(" ".join(nodes), "float[n, 512] x0", "x8", **weights)
    samples = [{"x0": x} for x in normal(16, 480, 512)]
    held_out = samples[3::4]
    # int8 throughout is more than twice over this budget.
    result = narrowcast.convert(model, samples, to="int8", budget=0.012)
    assert 0 < result.weight_share < 1
    assert result.error == narrowcast.verify(model, result.model, held_out).error <= 0.012
    kept = narrowcast.convert(model, samples, keep="MatMul")
    assert kept.format == "unchanged"
    assert kept.error == narrowcast.verify(model, samples=held_out).error
