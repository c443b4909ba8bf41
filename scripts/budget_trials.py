"""Small seeded models of many kinds, each with a source of samples, for check_budgets.py."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import numpy_helper

Rng = np.random.Generator
Feeds = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Trial:
    model: onnx.ModelProto
    draw: Callable[[], Feeds]
    samples: int
    options: dict[str, Any] = field(default_factory=dict)
    # How many times each sample is given, with a little noise.
    echoes: int = 1
    # Where errors are counted, a smaller budget would allow the fresh samples only a few.
    least_budget: float = 0


def single(values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def build(inputs: str, outputs: str, body: str, **weights: ArrayLike) -> onnx.ModelProto:
    header = '<ir_version: 9, opset_import: ["": 18]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    model.graph.initializer.extend(
        numpy_helper.from_array(single(value), name) for name, value in weights.items()
    )
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def dense(rng: Rng, rows: int, columns: int, gain: float = 1) -> NDArray[Any]:
    return rng.normal(0, gain / np.sqrt(rows), (rows, columns))


def filters(rng: Rng, outputs: int, inputs: int) -> NDArray[Any]:
    return rng.normal(0, np.sqrt(2 / inputs) / 3, (outputs, inputs, 3, 3))


def perceptron(
    rng: Rng, outputs: str, tail: str, columns: int, gain: float = 1, **more: ArrayLike
) -> onnx.ModelProto:
    """Four layers that end in `z`, which `tail` turns into the outputs."""
    body = """a = MatMul(x, w1) b = Relu(a) c = MatMul(b, w2) d = Tanh(c)
        e = MatMul(d, w3) f = Add(d, e) z = MatMul(f, w4) """
    weights = {"w1": dense(rng, 32, 64, 1.4), "w2": dense(rng, 64, 64), "w3": dense(rng, 64, 64)}
    weights["w4"] = dense(rng, 64, columns, gain)
    return build("float[n, 32] x", outputs, body + tail, **weights, **more)


def rows(rng: Rng, count: int) -> Callable[[], Feeds]:
    return lambda: {"x": single(rng.normal(size=(count, 32)))}


def regression(rng: Rng) -> Trial:
    return Trial(perceptron(rng, "y", "y = Identity(z)", 8), rows(rng, 1), 16)


def few_samples(rng: Rng) -> Trial:
    return Trial(perceptron(rng, "y", "y = Softmax(z)", 5, 4), rows(rng, 1), 8)


def near_repeats(rng: Rng) -> Trial:
    return Trial(perceptron(rng, "y", "y = Identity(z)", 16), rows(rng, 1), 16, echoes=4)


def sharp_classifier(rng: Rng) -> Trial:
    return Trial(perceptron(rng, "y", "y = Softmax(z)", 4, 20), rows(rng, 1), 32)


def rare_positives(rng: Rng) -> Trial:
    model = perceptron(rng, "y", "s = Sub(z, level) y = Sigmoid(s)", 1, 10, level=8.0)
    return Trial(model, rows(rng, 2), 32)


def labels(rng: Rng) -> Trial:
    model = perceptron(rng, "y", "y = ArgMax<axis=1, keepdims=0>(z)", 6)
    return Trial(model, rows(rng, 4), 32, least_budget=0.005)


def top1(rng: Rng) -> Trial:
    model = perceptron(rng, "y", "y = Identity(z)", 10)
    return Trial(model, rows(rng, 4), 32, {"metric": "top1"}, least_budget=0.005)


def masked_logits(rng: Rng) -> Trial:
    tail, hidden = "y = Where(hidden, fill, z)", rng.random(100) < 0.3
    model = perceptron(rng, "y", tail, 100, 4, hidden=hidden, fill=-1e9)
    return Trial(model, rows(rng, 4), 16, {"metric": "kl"})


def mixed_scales(rng: Rng) -> Trial:
    scales = [3e3, 5e3, 40, 0.02, 0.01]
    return Trial(perceptron(rng, "y", "y = Mul(z, scales)", 5, scales=scales), rows(rng, 4), 16)


def convolutional(rng: Rng, picture: Callable[[], NDArray[Any]]) -> Trial:
    body = """a = Conv<pads=[1, 1, 1, 1]>(x, w1) b = Relu(a) c = Conv<pads=[1, 1, 1, 1]>(b, w2)
        d = Relu(c) y = Conv(d, w3)"""
    weights = {"w1": filters(rng, 16, 3), "w2": filters(rng, 16, 16), "w3": filters(rng, 4, 16)}
    model = build("float[n, 3, 8, 8] x", "y", body, **weights)
    return Trial(model, lambda: {"x": single(picture())}, 16)


def heavy_tails(rng: Rng) -> Trial:
    return convolutional(rng, lambda: rng.standard_t(2.5, (1, 3, 8, 8)))


def varying_brightness(rng: Rng) -> Trial:
    return convolutional(rng, lambda: rng.lognormal(0, 1) * rng.lognormal(0, 0.7, (1, 3, 8, 8)))


def encoder(rng: Rng) -> Trial:
    body = """e = Gather(table, ids) n = LayerNormalization(e, gains)
        q = MatMul(n, wq) k = MatMul(n, wk) v = MatMul(n, wv) t = Transpose<perm=[0, 2, 1]>(k)
        s = MatMul(q, t) p = Softmax(s) a = MatMul(p, v) r = Add(a, e)
        u = MatMul(r, up) h = Relu(u) o = MatMul(h, down) y = ReduceMean<keepdims=0>(o, one)"""
    gains = np.where(np.arange(48) < 2, 10.0, 1)
    weights = {name: dense(rng, 48, 48, 0.3) for name in ("wq", "wk", "wv")}
    weights |= {"up": dense(rng, 48, 96), "down": dense(rng, 96, 48), "gains": gains}
    model = build(
        "int64[1, t] ids", "y", body, table=rng.normal(size=(200, 48)), one=[1], **weights
    )
    ids = lambda: {"ids": rng.integers(200, size=(1, rng.integers(3, 24)))}  # noqa: E731
    return Trial(model, ids, 24, {"metric": "cosine"})


def stream(rng: Rng) -> Trial:
    body = """a = MatMul(x, w) b = MatMul(state, r) c = Add(a, b) next = Tanh(c)
        y = MatMul(next, o)"""
    weights = {"w": dense(rng, 32, 48, 0.4), "r": dense(rng, 48, 48, 0.9), "o": dense(rng, 48, 8)}
    model = build("float[1, 32] x, float[1, 48] state", "y, next", body, **weights)
    frame, loudness = np.zeros((1, 32)), np.zeros(1)

    def draw() -> Feeds:
        frame[:] = 0.8 * frame + 0.6 * rng.normal(size=32)
        loudness[:] = 0.95 * loudness + 0.15 * rng.normal()
        return {"x": single(np.exp(loudness) * frame)}

    return Trial(model, draw, 192, {"carry": {"next": "state"}})


def detections(rng: Rng) -> Trial:
    tail = """logit, moves = Split<axis=1>(z, parts) score = Sigmoid(logit)
        boxes = Add(anchors, moves) table = Concat<axis=1>(boxes, score)
        flat = Squeeze(score, one) kept = Greater(flat, level) y = Compress<axis=0>(table, kept)"""
    anchors = rng.uniform(20, 600, (64, 4))
    model = perceptron(rng, "y", tail, 5, 3, parts=[1, 4], anchors=anchors, one=[1], level=0.7)
    return Trial(model, rows(rng, 64), 24, least_budget=0.005)


def vocoder(rng: Rng) -> Trial:
    tail = "w = Tanh(z) y = Reshape(w, flat)"
    model = perceptron(rng, "y", tail, 64, flat=[1, -1])
    return Trial(model, rows(rng, 4), 16, {"metric": "spectrum"})


def verdicts(rng: Rng) -> Trial:
    def changed(got: Feeds, reference: Feeds) -> float:
        return float(np.mean((got["y"] > 0.5) != (reference["y"] > 0.5)))

    model = perceptron(rng, "y", "y = Sigmoid(z)", 2, 10)
    return Trial(model, rows(rng, 2), 32, {"metric": changed}, least_budget=0.005)


def zeroed_scores(rng: Rng) -> Trial:
    tail = "s = Sigmoid(z) kept = Greater(s, level) y = Where(kept, s, zero)"
    return Trial(perceptron(rng, "y", tail, 1, 3, level=0.5, zero=0.0), rows(rng, 8), 24)


def selected_scores(rng: Rng) -> Trial:
    tail = """s = Sigmoid(z) flat = Reshape(s, line) kept = Greater(flat, level)
        y = Compress<axis=0>(flat, kept)"""
    model = perceptron(rng, "y", tail, 1, 3, line=[-1], level=0.5)
    return Trial(model, rows(rng, 8), 24, least_budget=0.005)


def routed(rng: Rng) -> Trial:
    """A mixture of experts: `z` picks one or two of them for each row."""
    picks = ["i = ArgMax<axis=1>(z)", "v, i = TopK(z, two)"][rng.integers(2)]
    tail = f"""{picks} chosen = Gather(experts, i) mixed = ReduceMean<keepdims=0>(chosen, one)
        p = MatMul(f, w5) q = Add(p, mixed) y = MatMul(q, w6)"""
    experts = rng.normal(0, rng.choice([0.03, 0.1, 0.3]), (6, 64))
    weights = {"experts": experts, "w5": dense(rng, 64, 64), "w6": dense(rng, 64, 16)}
    return Trial(perceptron(rng, "y", tail, 6, 1, one=[1], two=[2], **weights), rows(rng, 2), 24)


KINDS: list[Callable[[Rng], Trial]] = [
    regression,
    few_samples,
    near_repeats,
    sharp_classifier,
    rare_positives,
    labels,
    top1,
    masked_logits,
    mixed_scales,
    heavy_tails,
    varying_brightness,
    encoder,
    stream,
    detections,
    vocoder,
    verdicts,
    zeroed_scores,
    selected_scores,
    routed,
]
