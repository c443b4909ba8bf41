"""Files for other engines: what those make of them, or the rules that they document."""

import collections
import os
import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
import openvino
import pytest
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

import narrowcast
from support import (
    COMMAND,
    build,
    command,
    convert,
    error_in_peer,
    mlp,
    mlp_samples,
    normal,
    peer,
    relative_error,
    save,
    save_samples,
)

CODING = ("QuantizeLinear", "DequantizeLinear")


def residual_network():
    filters = {f"w{i}": normal(16, 16, 3, 3, scale=0.1, seed=i) for i in range(4)}
    return build(
        """a = Conv<pads=[1,1,1,1]>(x, w0, b) r = Relu(a)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        c = Conv<pads=[1,1,1,1]>(p, w1, b) s = Sigmoid(c) d = Mul(c, s)
        e = Conv<pads=[1,1,1,1]>(d, w2, b) f = Add(e, p) g = Relu(f) y = Conv(g, w3, b)""",
        "float[n, 16, 16, 16] x",
        b=normal(16, scale=0.1),
        **filters,
    )


def pictures(seed=0):
    return [{"x": x} for x in normal(24, 1, 16, 16, 16, seed=seed)]


def normalized_layers():
    return build(
        """h = Gemm<transB=1>(x, w1, b) n = LayerNormalization(h, g) m = Gemm<transB=1>(n, w2, b)
        a = Relu(m) y = MatMul(a, w3)""",
        "float[n, 128] x",
        g=1 + normal(128, scale=0.1),
        b=normal(128, scale=0.1),
        **{f"w{i}": normal(128, 128, scale=0.1, seed=i) for i in (1, 2, 3)},
    )


def rows(seed=0):
    return [{"x": x} for x in normal(24, 8, 128, seed=seed)]


def fused_by_onnxruntime(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(path.with_name("fused.onnx"))
    onnxruntime.InferenceSession(path, options)
    return collections.Counter(
        n.op_type for n in onnx.load(path.with_name("fused.onnx")).graph.node
    )


def error_of(run, model, samples):
    right = [peer(model).run(None, feeds)[0] for feeds in samples]
    return relative_error([run(feeds)[0] for feeds in samples], right)


def constants_of(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def test_onnxruntime_keeps_a_convolutional_network_in_codes(tmp_path):
    model = residual_network()
    result, narrowed = convert(
        model, pictures(), tmp_path, to="int8", budget=0.15, target="onnxruntime"
    )
    fused = fused_by_onnxruntime(tmp_path / "narrow.onnx")
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QLinearMul"]) == (4, 1, 1)
    assert [fused[kind] for kind in CODING] == [1, 1]
    held_out = pictures()[3::4]
    assert result.engine_error == pytest.approx(error_in_peer(model, narrowed, held_out), rel=0.2)
    assert error_in_peer(model, narrowed, pictures(1)) <= 0.15
    assert result.timed_on["engine"] == f"ONNX Runtime {onnxruntime.__version__}"
    assert result.timed_on["engine"] in str(result)
    assert result.clipping_nodes == ["a", "c", "e", "y"]


def test_a_product_has_a_fixed_range_only_after_a_norm(tmp_path):
    model = normalized_layers()
    result, narrowed = convert(model, rows(), tmp_path, to="int8", budget=0.1, target="onnxruntime")
    assert result.narrow_share == 1
    assert result.clipping_nodes == ["m", "y"]
    assert error_in_peer(model, narrowed, [{"x": 50 * rows(1)[0]["x"]}]) <= 0.1


@pytest.mark.parametrize("shape", [[1, 8, 128], ["n", 8, 128], ["n", 128]])
def test_onnxruntime_multiplies_codes_whatever_it_knows_of_the_shape(shape, tmp_path):
    model = build(
        "n = LayerNormalization(x, b) m = MatMul(n, w) a = Add(m, b) y = Relu(a)",
        f"float[{', '.join(map(str, shape))}] x",
        b=1 + normal(128, scale=0.1),
        w=normal(128, 128),
    )
    samples = [{"x": x} for x in normal(16, 1, *shape[1:])]
    convert(model, samples, tmp_path, to="int8", target="onnxruntime")
    assert fused_by_onnxruntime(tmp_path / "narrow.onnx")["MatMulIntegerToFloat"] == 1


def test_onnxruntime_keeps_int4_packed(tmp_path):
    model = normalized_layers()
    _, narrowed = convert(model, rows(), tmp_path, to="int4", budget=0.3, target="onnxruntime")
    assert fused_by_onnxruntime(tmp_path / "narrow.onnx")["MatMulNBits"] == 3
    assert error_in_peer(model, narrowed, rows(1)) <= 0.3


def test_bf16_for_onnxruntime_loads_and_the_default_says_that_it_does_not(tmp_path):
    result, narrowed = convert(mlp(), mlp_samples(), tmp_path, to="bf16", target="onnxruntime")
    assert error_in_peer(mlp(), narrowed, mlp_samples(seed=1)) <= 0.03
    assert not result.refusals
    result, narrowed = convert(mlp(), mlp_samples(), tmp_path, to="bf16")
    assert result.refusals["onnxruntime"] == "bf16 arithmetic"
    assert "--for onnxruntime" in str(result)
    with pytest.raises(Exception, match="NOT_IMPLEMENTED"):
        peer(narrowed)


@pytest.mark.parametrize("settings", [{}, {"INFERENCE_PRECISION_HINT": "f32"}])
def test_the_budget_holds_in_openvino_however_it_computes(settings, tmp_path):
    model = residual_network()
    result, _ = convert(model, pictures(), tmp_path, to="int8", budget=0.1, target="openvino")
    compiled = openvino.Core().compile_model(tmp_path / "narrow.onnx", "CPU", settings)
    assert error_of(compiled, model, pictures(1)) <= 0.1
    assert "OpenVINO" in result.timed_on["engine"]


@pytest.mark.parametrize("channels", [3, 32])
def test_no_sum_saturates_in_openvino_without_vnni(channels, tmp_path):
    """Weights and inputs of one sign, and near their largest, are the worst case."""
    model = build(
        "c = Conv(x, w) f = Flatten(c) s = Sigmoid(f) y = MatMul(s, v)",
        f"float[1, {channels}, 6, 6] x",
        w=(1 + normal(16, channels, 3, 3, scale=0.1)) / (90 * channels),
        v=1 + normal(256, 1, scale=0.1) * np.ones((1, 16), np.float32),
    )
    samples = [{"x": 20 + x} for x in normal(16, 1, channels, 6, 6)]
    result, _ = convert(model, samples, tmp_path, to="int8", budget=0.05, target="openvino")
    assert result.narrow_share == 1
    np.save(tmp_path / "x.npy", samples[0]["x"])
    script = """import numpy, openvino
run = openvino.Core().compile_model("narrow.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
numpy.save("y.npy", run(numpy.load("x.npy"))[0])"""
    older = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=older, check=True)
    assert error_of(lambda _: [np.load(tmp_path / "y.npy")], model, samples[:1]) < 0.02


def test_openvino_rounds_no_activation_for_weights_alone(tmp_path):
    model = build("y = MatMul(x, w)", "float[n, 256] x", w=normal(256, 256))
    samples = [{"x": x} for x in normal(16, 32, 256)]
    _, narrowed = convert(model, samples, tmp_path, to="int8", weights_only=True)
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(tmp_path / "narrow.onnx", "CPU", settings)
    assert error_of(compiled, narrowed, samples) < 1e-5


@pytest.mark.parametrize(
    ("make", "samples", "to"),
    [
        (residual_network, pictures, "int8"),
        (residual_network, pictures, "auto"),
        (normalized_layers, rows, "int8"),
        (normalized_layers, rows, "int4"),
        (normalized_layers, rows, "fp8"),
    ],
)
def test_tensorrt_gets_signed_codes_with_constant_positive_scales(make, samples, to, tmp_path):
    result, narrowed = convert(make(), samples(), tmp_path, to=to, budget=0.3, target="tensorrt")
    constants = constants_of(narrowed)
    nodes = [node for node in narrowed.graph.node if node.op_type in CODING]
    assert len(nodes) >= 3
    for node in nodes:
        assert (constants[node.input[1]] > 0).all()
        assert not any(constants[name].astype(float).any() for name in node.input[2:])
    kinds = {tensor.data_type for tensor in narrowed.graph.initializer}
    assert not kinds & {TensorProto.UINT8, TensorProto.INT32, TensorProto.INT16}
    assert "tensorrt" not in result.refusals
    assert "was not run in TensorRT" in str(result)
    narrowed = onnx.version_converter.convert_version(narrowed, 21)
    run = ReferenceEvaluator(narrowed).run
    assert error_of(lambda feeds: run(None, feeds), make(), samples(1)[:2]) <= 0.3


@pytest.mark.parametrize(("to", "budget"), [("int8", 0.1), ("int16", 0.03), ("int4", 0.4)])
def test_qnn_gets_codes_on_both_sides_of_each_product_and_fixed_shapes(to, budget, tmp_path):
    model = normalized_layers()
    result, narrowed = convert(model, rows(), tmp_path, to=to, budget=budget, target="qnn")
    makers = {node.output[0]: node.op_type for node in narrowed.graph.node}
    readers = {node.input[0]: node for node in narrowed.graph.node}
    for node in narrowed.graph.node:
        if node.op_type in ("Gemm", "MatMul"):
            assert {makers[name] for name in node.input} == {"DequantizeLinear"}
            after = readers[node.output[0]]
            assert (
                readers[after.output[0]] if after.op_type == "Relu" else after
            ).op_type in CODING
    for port in (*narrowed.graph.input, *narrowed.graph.output):
        assert [size.dim_value for size in port.type.tensor_type.shape.dim] == [8, 128]
    assert result.format == to
    assert error_in_peer(model, narrowed, rows(1)) <= budget


def test_auto_for_tensorrt_has_the_ranges_of_int8(tmp_path):
    errors = [
        convert(mlp(), mlp_samples(), tmp_path, to=to, budget=0.5, target="tensorrt")[0].error
        for to in ("auto", "int8")
    ]
    assert errors[0] < 1.5 * errors[1]


def test_nothing_is_written_for_a_target_that_refuses_the_originals_codes():
    body = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = MatMul(d, w)"
    model = build(body, "float[n, 32] x", s=0.03, z=np.uint8(128), w=normal(32, 32))
    result = narrowcast.convert(model, mlp_samples(), to="int8", budget=0.2, target="tensorrt")
    assert "will not load uint8 codes" in result.failure


def test_qnn_keeps_no_plan_that_overflows_in_fp16():
    model = build(
        "h = MatMul(x, w) s = Mul(h, h) y = Div(s, h)", "float[4, 32] x", w=1 + normal(32, 32) ** 2
    )
    samples = [{"x": 100 + x["x"]} for x in mlp_samples()]
    assert narrowcast.convert(model, samples, to="int8", target="tensorrt").within_budget
    assert not narrowcast.convert(model, samples, to="int8", target="qnn").within_budget


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "tflite"}, "onnxruntime, openvino, tensorrt, qnn"),
        ({"target": "tensorrt", "to": "int16"}, "TensorRT has no int16; expected one of auto"),
        ({"target": "qnn", "to": "bf16"}, "QNN has no bf16"),
        ({"target": "qnn"}, r"fixed shapes, but 'x' is \[4, 32\] .* and \[5, 32\]"),
    ],
)
def test_what_a_target_cannot_do_is_named(options, cause):
    with pytest.raises(narrowcast.Error, match=cause):
        narrowcast.convert(mlp(), [*mlp_samples(), {"x": normal(5, 32)}], **options)


def test_a_setting_that_spoils_the_original_is_given_up_with_a_warning():
    has_bf16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    with warnings.catch_warnings(action="ignore"):
        result = narrowcast.convert(
            mlp(), mlp_samples(), to="fp16", budget=0.002, target="openvino"
        )
        verdict = narrowcast.verify(mlp(), result, mlp_samples(), budget=0.002, target="openvino")
    assert result.timed_on["engine"].endswith("=f32")
    assert verdict.within_budget
    for each in (result, verdict):
        assert any("=bf16" in warning for warning in each.warnings) == has_bf16


def test_the_commands_measure_in_an_engine_that_is_installed(tmp_path):
    model, out = save(mlp(), tmp_path / "model.onnx"), tmp_path / "small.onnx"
    options = ["--data", save_samples(mlp_samples(), tmp_path / "samples"), "--for", "onnxruntime"]
    converting = ["convert", model, "--to", "int8", "-o", out, *options]
    assert "pip" in command(*converting, status=2).stderr  # The native program has no engine.
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('not here')")
    hidden = os.environ | {"PYTHONPATH": str(tmp_path)}
    missing = command(*converting, status=2, program=COMMAND, env=hidden)
    assert "pip install onnxruntime" in missing.stderr
    assert not out.exists()
    for words in (converting, ["verify", model, out, *options]):
        assert "% in ONNX Runtime" in command(*words, program=COMMAND).stdout
