"""Planted faults, and whether `explain` names their node and their cause."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import narrowcast
from support import build, convert, error_in_peer, mlp, mlp_samples, normal, save

OUTLIERS = np.where(np.arange(32) == 5, 80, 1).astype(np.float32)
HALVES = np.where(np.arange(32) % 2, 100, 1).astype(np.float32)
LOOP = """Loop(trips, go, h) <body = b (int64 i, bool c, float[4, 32] s)
    => (bool d, float[4, 32] t) {{ d = Identity(c) {} }}>"""
IF = """total = ReduceSum<keepdims=0>(x) flag = Greater(total, zero) z = If(flag) <
    then_branch = t () => (float[4, 32] p) {{ {} }},
    else_branch = e () => (float[4, 32] q) {{ q = Neg(h) }}>"""
NORM = "a = Mul({}, k) bad = Mul(a, a) m = ReduceMean<axes=[1]>(bad) r = Sqrt(m) {} = Div(a, r)"


def fault(name, body, to, cause, **constants):
    """`body` leads from `h` to `z`, and the node to blame is `bad`."""
    return pytest.param(body, to, cause, constants, id=name)


def uneven(name, gain, cause):
    weights = normal(32, 32, scale=0.2, seed=2) / gain[:, None]
    body = "a = Mul(h, k) bad = MatMul(a, u) z = Relu(bad)"
    return fault(name, body, "int8", cause, k=gain, u=weights)


def looped(name, body, to, cause, trips, tail="z = Identity(l)", **constants):
    constants |= {"trips": trips, "go": True}
    return fault(name, f"l = {LOOP.format(body)} {tail}", to, cause, **constants)


FAULTS = [
    fault("square", NORM.format("h", "z"), "fp16", "overflow", k=300.0),
    fault(
        "sigmoid",
        "a = Mul(h, k) bad = Exp(a) d = Add(bad, k) z = Div(bad, d)",
        *("fp16", "overflow"),
        k=6.0,
    ),
    fault(
        "chain",
        "bad = Mul(h, k) a = Neg(bad) b = Flatten(a) c = Add(b, b) z = Div(c, k)",
        *("fp16", "overflow"),
        k=60000.0,
    ),
    fault("tiny square", NORM.format("h", "z"), "fp16", "underflow", k=1e-4),
    fault("epsilon", "r = Relu(h) bad = Add(r, k) z = Log(bad)", "fp16", "underflow", k=1e-10),
    fault(
        "tiny weights",
        "a = Mul(h, k) bad = MatMul(a, u) z = Mul(bad, k)",
        *("fp16", "underflow"),
        k=1e4,
        u=normal(32, 32, scale=5e-8),
    ),
    fault(
        "expm1",
        "a = Mul(h, k) bad = Exp(a) c = Sub(bad, one) z = Div(c, k)",
        *("fp16", "cancellation"),
        k=1e-3,
        one=1.0,
    ),
    fault(
        "offset",
        "bad = Add(h, k) z = LayerNormalization(bad, g)",
        *("bf16", "cancellation"),
        k=200.0,
        g=np.ones(32, np.float32),
    ),
    fault("steep", "bad = Mul(x, k) s = Sin(bad) z = Mul(s, h)", "bf16", "rounding", k=4.0),
    uneven("outlier", OUTLIERS, "outliers"),
    uneven("two ranges", HALVES, "mixed_ranges"),
    fault("in If", IF.format(NORM.format("h", "p")), "fp16", "overflow", k=300.0, zero=0.0),
    looped("in Loop", NORM.format("s", "t"), "fp16", "overflow", 3, k=300.0),
    looped(
        "counter",
        "bad = Cast<to=1>(i) p = Sin(bad) u = Mul(h, p) t = Add(s, u)",
        *("bf16", "integer_precision", 400),
    ),
    looped(
        "out of Loop",
        "bad = Mul(s, k) t = Identity(bad)",
        *("fp16", "overflow", 6, "z = LayerNormalization(l, g)"),
        k=10.0,
        g=np.ones(32, np.float32),
    ),
]


def planted(body, constants):
    weights = {"w": normal(32, 32, scale=0.18), "v": normal(32, 32, scale=0.18, seed=1)}
    body = f"h = MatMul(x, w) {body} y = MatMul(z, v)"
    return build(body, "float[4, 32] x", "float[4, 32] y", **weights, **constants)


def explain(model, narrowed=None, **options):
    narrowed = narrowed and narrowed.SerializeToString()
    return narrowcast.explain(model.SerializeToString(), narrowed, mlp_samples(), **options)


@pytest.mark.parametrize(("body", "to", "cause", "constants"), FAULTS)
def test_the_planted_fault_is_named_first(body, to, cause, constants):
    first = explain(planted(body, constants), as_format=to).causes[0]
    assert (first.tensor, first.cause) == ("bad", cause)
    assert first.share > 0.7


@pytest.mark.parametrize(("body", "to", "cause", "constants"), FAULTS)
def test_convert_gets_past_the_fault(body, to, cause, constants, tmp_path):
    model, fresh = planted(body, constants), mlp_samples(seed=1)
    result, narrowed = convert(model, mlp_samples(), tmp_path, to=to)
    assert result.narrow_share >= 0.5
    # Strict mode too, as ONNX Runtime would hide a fault by computing fp16 in fp32.
    files = model.SerializeToString(), narrowed.SerializeToString()
    assert narrowcast.verify(*files, fresh, budget=result.budget).within_budget
    if to != "bf16":
        assert error_in_peer(model, narrowed, fresh) <= result.budget


def test_an_overflow_is_told_with_its_numbers():
    model = build("y = Mul(x, x)", "float[2] x").SerializeToString()
    result = narrowcast.explain(model, samples={"x": np.float32([1, 563])}, as_format="fp16")
    assert result.causes[0].detail == f"reaches {563**2:,}; fp16 ends at 65,504"
    assert result.causes[0].detail in str(result)


def test_shares_follow_the_effect_on_the_output():
    gains = {"a": 1.0, "b": 2.0, "c": 4.0}
    body = " ".join(f"{n} = MatMul(x, w{n}) s{n} = Mul({n}, k{n})" for n in gains)
    weights = {n: normal(32, 64, seed=ord(n)) for n in gains}
    # The node with the largest error of its own has the least effect.
    steps = {"a": 0.15, "b": 0.12, "c": 0.1}
    rounded = {n: np.round(weights[n] / steps[n]) * steps[n] for n in gains}
    original, narrowed = (
        build(
            f"{body} y = Sum(sa, sb, sc)",
            "float[4, 32] x",
            **{f"w{n}": chosen[n] for n in gains},
            **{f"k{n}": gain for n, gain in gains.items()},
        )
        for chosen in (weights, rounded)
    )
    x = np.stack([sample["x"] for sample in mlp_samples()])
    harms = {n: np.sum((gains[n] * x @ (rounded[n] - weights[n])) ** 2) for n in gains}
    expected = {n: harm / sum(harms.values()) for n, harm in harms.items()}
    shares = {cause.tensor: cause.share for cause in explain(original, narrowed).causes}
    assert shares == pytest.approx(expected, abs=0.03)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def quantized(model, folder, form, calibration):
    paths = save(model, folder / "model.onnx"), folder / "theirs.onnx"
    # Signed weights would saturate ONNX Runtime's sums on some processors.
    types = {"weight_type": quantization.QuantType.QUInt8}
    if form == "dynamic":
        quantization.quantize_dynamic(*paths, **types)
    else:
        types["activation_type"] = quantization.QuantType.QUInt8
        # In QOperator form, most other operators would come from ONNX Runtime's own domain.
        only = ["MatMul"] if form == "QOperator" else None
        form = quantization.QuantFormat[form]
        quantization.quantize_static(*paths, Reader(calibration), form, only, **types)
    return onnx.load(paths[1])


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_outliers_in_a_file_from_onnx_runtime(form, tmp_path):
    weights = normal(32, 32) / OUTLIERS[:, None]
    model = build("a = Mul(x, k) y = MatMul(a, w)", "float[4, 32] x", k=OUTLIERS, w=weights)
    theirs = quantized(model, tmp_path, form, mlp_samples())
    result = explain(model, theirs)
    assert result.error == pytest.approx(error_in_peer(model, theirs, mlp_samples()), rel=0.01)
    assert (result.causes[0].tensor, result.causes[0].cause) == ("y", "outliers")
    assert "channel 5" in result.causes[0].detail


@pytest.mark.parametrize(("shrinkage", "clips"), [(4, True), (1, False)])
def test_clipping_is_named_only_if_calibration_missed_the_range(shrinkage, clips, tmp_path):
    calibration = [{"x": sample["x"] / shrinkage} for sample in mlp_samples()]
    result = explain(mlp(), quantized(mlp(), tmp_path, "QDQ", calibration))
    assert any(cause.cause == "clipping" for cause in result.causes) is clips


@pytest.mark.parametrize("keep_io_types", [False, True])
def test_overflow_in_a_file_from_onnx_runtime(keep_io_types):
    body, constants = NORM.format("h", "z"), {"k": 300.0}
    theirs = convert_float_to_float16(planted(body, constants), keep_io_types=keep_io_types)
    first = explain(planted(body, constants), theirs).causes[0]
    assert (first.tensor, first.op, first.cause) == ("bad", "Mul", "overflow")


@pytest.mark.parametrize("options", [{}, {"narrowed": mlp(), "as_format": "fp16"}])
def test_one_subject_is_needed(options):
    with pytest.raises(narrowcast.Error, match="either"):
        explain(mlp(), **options)


def test_an_overflow_is_given_at_its_worst_over_all_samples():
    samples = [{"x": np.float32([300 + 100 * i])} for i in range(8)]
    why = narrowcast.explain(build("y = Mul(x, x)", samples[0]), samples=samples, as_format="fp16")
    assert "reaches 1,000,000" in why.causes[0].detail
