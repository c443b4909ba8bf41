"""Files for QNN on Qualcomm's emulator, against the error that `convert` promised."""

import numpy as np
import onnx
import pytest

import narrowcast


@pytest.mark.parametrize(
    ("between", "to"),
    [
        ("Relu(h)", "int4"),
        ("Tanh(h)", "int16"),
        ("Sigmoid(h)", "int16"),
        ("Clip(h, zero, two)", "int16"),
        ("Clip(h, half, two)", "int8"),
    ],
)
def test_the_emulator_agrees(between, to):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 20]>
        g (float[1, 16, 8, 8] x) => (float[1, 16, 4, 4] y)
        <float zero = {{0}}, float half = {{0.5}}, float two = {{2}}>
        {{ h = Conv(x, w) a = {between} y = Conv(a, v) }}"""
    )
    rng = np.random.default_rng(0)
    for name in "wv":
        weights = rng.normal(0, 0.1, (16, 16, 3, 3)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    samples = [{"x": x} for x in rng.standard_normal((16, 1, 16, 8, 8), np.float32)]
    result = narrowcast.convert(model, samples, to=to, target="qnn", budget=0.5)
    verdict = narrowcast.verify(model, result, samples[3::4], target="qnn", budget=0.5)
    assert verdict.engine_error < 1.3 * result.error
