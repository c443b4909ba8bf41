"""Files as ONNX Runtime's optimisers and quantisers write them: run, verified and converted."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import narrowcast
from single_nodes import Node, Weight, int32, tables
from support import (
    MODES,
    build,
    command,
    convert,
    error_in_peer,
    normal,
    peer,
    relative_error,
    run,
    save,
    save_samples,
)

SAMPLES = [{"x": normal(2, 5 + seed % 4, 64, seed=seed)} for seed in range(24)]


def block():
    """A transformer block, spelled out as exporters did before LayerNormalization."""
    heads = "".join(
        f"""{x}0 = MatMul(x, w{x}) {x}1 = Add({x}0, b{x}) {x}2 = Reshape({x}1, split)
        {x} = Transpose<perm=[0, 2, {"3, 1" if x == "k" else "1, 3"}]>({x}2) """
        for x in "qkv"
    )
    body = """s = MatMul(q, k) d = Div(s, four) p = Softmax<axis=3>(d) a = MatMul(p, v)
        t = Transpose<perm=[0, 2, 1, 3]>(a) m = Reshape(t, merge) r = Add(m, x)
        mean = ReduceMean<axes=[-1]>(r) c = Sub(r, mean) c2 = Pow(c, two)
        var = ReduceMean<axes=[-1]>(c2) e = Add(var, eps) root = Sqrt(e) n = Div(c, root)
        n1 = Mul(n, gain) n2 = Add(n1, shift) h0 = MatMul(n2, wh) h = Add(h0, bh)
        g0 = Div(h, root2) g1 = Erf(g0) g2 = Add(g1, one) g3 = Mul(h, g2) g = Mul(g3, half)
        y = MatMul(g, wy)"""
    weights = {f"w{x}": normal(64, 64, scale=0.1, seed=i) for i, x in enumerate("qkvhy")}
    weights |= {f"b{x}": normal(64, scale=0.1, seed=i) for i, x in enumerate("qkvh")}
    weights |= {"gain": 1 + normal(64, scale=0.1, seed=8), "shift": normal(64, scale=0.1, seed=9)}
    scalars = {"half": 0.5, "one": 1.0, "two": 2.0, "four": 4.0, "eps": 1e-5, "root2": 2**0.5}
    shapes = {"split": [0, 0, 4, 16], "merge": [0, 0, 64]}
    signature = "float[batch, length, 64] x"
    return build(heads + body, signature, opset=13, **weights, **scalars, **shapes)


def optimize(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def quantize_dynamic(source, target):
    quantization.quantize_dynamic(source, target.with_name("plain.onnx"), reduce_range=True)
    optimize(target.with_name("plain.onnx"), target)


def quantize_static(source, target):
    class Reader(quantization.CalibrationDataReader):
        samples = iter(SAMPLES)

        def get_next(self):
            return next(self.samples, None)

    quantization.quantize_static(
        source,
        target,
        Reader(),
        quantization.QuantFormat.QOperator,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )


# With the operators that each must write, and how closely runtimes can agree on its file. A code
# that rounds the other way moves all that follows.
TOOLS = {
    "optimiser": (optimize, {"FusedMatMul", "BiasGelu"}, 1e-5),
    "dynamic": (quantize_dynamic, {"MatMulIntegerToFloat", "DynamicQuantizeMatMul"}, 2e-3),
    "static": (quantize_static, {"QLinearAdd", "QLinearMul", "QLinearSoftmax"}, 2e-2),
}


@pytest.fixture(scope="module", params=TOOLS)
def files(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    tool, operators, tolerance = TOOLS[request.param]
    original, changed = save(block(), folder / "original.onnx"), folder / "changed.onnx"
    tool(original, changed)
    shown = json.loads(command("show", changed, "--json").stdout)["operators"]
    assert {f"com.microsoft.{name}" for name in operators} <= set(shown)
    return original, changed, tolerance


def test_results_agree_with_onnxruntime(files):
    _, changed, tolerance = files
    for sample in SAMPLES[:3]:
        [expected] = peer(changed).run(None, sample)
        for mode in MODES:
            [got] = run(onnx.load(changed), sample, mode)
            assert relative_error(got, expected) <= tolerance


def test_verify_finds_the_error_that_onnxruntime_has(files, tmp_path):
    original, changed, tolerance = files
    data = save_samples(SAMPLES, tmp_path / "data")
    output = command(
        "verify", original, changed, "--data", data, "--budget", "50%", "--json"
    ).stdout
    verdict = json.loads(output)
    expected = error_in_peer(original, changed, SAMPLES)
    assert verdict["error"] == pytest.approx(expected, abs=tolerance / 4)
    # Of a dynamically quantised block, only attention's own products are wide.
    assert (verdict["narrow_share"] > 0.9) == (expected > 1e-4)


@pytest.fixture
def optimized(tmp_path):
    optimize(save(block(), tmp_path / "original.onnx"), tmp_path / "optimized.onnx")
    return onnx.load(tmp_path / "optimized.onnx")


@pytest.mark.parametrize(("to", "budget"), [("fp16", 0.01), ("int8", 0.05)])
def test_convert_writes_only_standard_operators(optimized, tmp_path, to, budget):
    result, narrowed = convert(optimized, SAMPLES, tmp_path, to=to)
    assert {node.domain for node in narrowed.graph.node} == {""}
    assert result.narrow_share > 0.9
    assert 0 < error_in_peer(optimized, narrowed, SAMPLES) <= budget


def test_pins_and_reports_use_the_names_in_the_file(optimized, tmp_path):
    [name] = (node.name for node in optimized.graph.node if node.op_type == "FusedMatMul")
    for pattern in (name, "FusedMatMul"):
        result, _ = convert(optimized, SAMPLES, tmp_path, to="fp16", keep=[pattern])
        assert {node.name for node in result.wide_nodes if "pinned" in node.reason} == {name}
    explanation = narrowcast.explain(
        optimized.SerializeToString(), samples=SAMPLES, as_format="int8"
    )
    outputs = {output for node in optimized.graph.node for output in node.output}
    assert explanation.causes
    assert {cause.tensor for cause in explanation.causes} <= outputs


def decoder():
    """A layer as ONNX Runtime's model builder writes it, with a cache."""
    signature = """float[batch, length, 64] x, float[batch, 2, past, 16] pk,
        float[batch, 2, past, 16] pv, int32[batch] last, int32 total"""
    results = "float[batch, length, 64] y, float[batch, 2, all, 16] k, float[batch, 2, all, 16] v"
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 14, "com.microsoft": 1]>
        g ({signature}) => ({results}) {{
        n = SimplifiedLayerNormalization(x, gain) qkv = MatMul(n, wa)
        a, k, v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
            qkv, , , pk, pv, last, total, cosines, sines)
        o = MatMul(a, wo) m, , , r = com.microsoft.SkipSimplifiedLayerNormalization(o, x, gain)
        u = MatMul(m, wo) s = com.microsoft.QuickGelu<alpha=1.0>(u) y = Add(s, r) }}"""
    )
    weights = {"wa": normal(64, 128, scale=0.1), "wo": normal(64, 64, scale=0.1)}
    weights |= {"gain": 1 + normal(64, scale=0.1)}
    weights |= dict(zip(("cosines", "sines"), (x.value for x in tables(16, 8)), strict=True))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    return model


@pytest.mark.parametrize(("to", "budget"), [("fp16", 0.01), ("int8", 0.05), ("int4", 0.1)])
def test_convert_a_decoder_with_its_cache(tmp_path, to, budget):
    def sample(seed):
        past, length = seed % 5, 1 + seed % 3
        feeds = {name: normal(1, 2, past, 16, seed=seed + len(name)) for name in ("pk", "pv")}
        feeds |= {"last": int32([past + length - 1]), "total": int32(past + length)}
        return feeds | {"x": normal(1, length, 64, seed=seed)}

    samples = [sample(seed) for seed in range(24)]
    result, narrowed = convert(decoder(), samples, tmp_path, to=to)
    assert result.weight_share > 0.9
    assert 0 < error_in_peer(decoder(), narrowed, samples) <= budget


def test_four_bit_weights_stay_four_bits(tmp_path):
    packed = np.random.default_rng(0).integers(0, 256, (512, 2, 16), np.uint8)
    weights = {"w": packed, "s": 0.01 + np.abs(normal(512, 2, scale=0.01))}
    node = Node(
        "MatMulNBits", SAMPLES[0]["x"], *map(Weight, weights.values()), K=64, N=512, block_size=32
    )
    model, samples = node.model(sized=False), [{"x0": sample["x"]} for sample in SAMPLES]
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [None] * 3))
    for to in ("auto", "fp16"):
        _, narrowed = convert(model, samples, tmp_path, to=to)
        assert narrowed.ByteSize() <= 1.05 * model.ByteSize()
        assert error_in_peer(model, narrowed, samples) <= 0.01
