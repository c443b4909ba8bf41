"""Train a 784-128-64-10 network on Fashion-MNIST, and run it on the min/max 8-bit operators.

The data is Debian's package dataset-fashion-mnist, or any folder with the four IDX files.
"""

import argparse
import itertools
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import narrowcast

DATA = Path("/usr/share/datasets/fashion-mnist")
WIDTHS = (784, 128, 64, 10)
Array = NDArray[Any]
Layers = list[tuple[Array, Array]]


def load(folder: Path, part: str) -> tuple[Array, Array]:
    """Rows of pixels from 0 to 255, and their labels."""
    images = narrowcast.load_idx(folder / f"{part}-images-idx3-ubyte.gz")
    labels = narrowcast.load_idx(folder / f"{part}-labels-idx1-ubyte.gz")
    return images.reshape(len(images), -1).astype(np.float32), labels


def gradients(layers: Layers, pixels: Array, labels: Array) -> list[Array]:
    """Of the mean cross-entropy, for each layer's weights and then its bias."""
    inputs = [pixels / 255]
    for weights, bias in layers[:-1]:
        inputs.append(np.maximum(inputs[-1] @ weights + bias, 0))
    logits = inputs[-1] @ layers[-1][0] + layers[-1][1]
    delta = np.exp(logits - logits.max(axis=1, keepdims=True))
    delta /= delta.sum(axis=1, keepdims=True)
    delta[np.arange(len(labels)), labels] -= 1
    delta /= len(labels)
    result: list[Array] = []
    for index in reversed(range(len(layers))):
        result = [inputs[index].T @ delta, delta.sum(axis=0), *result]
        if index > 0:
            delta = delta @ layers[index][0].T * (inputs[index] > 0)
    return result


def train(pixels: Array, labels: Array, epochs: int) -> Layers:
    """Gradient descent with momentum, at a rate that falls to zero."""
    rng = np.random.default_rng(0)
    layers = [
        (rng.normal(0, np.sqrt(2 / rows), (rows, columns)).astype("f4"), np.zeros(columns, "f4"))
        for rows, columns in itertools.pairwise(WIDTHS)
    ]
    parameters = [array for layer in layers for array in layer]
    velocities = [np.zeros_like(array) for array in parameters]
    batches = np.concatenate([rng.permutation(len(labels)) for _ in range(epochs)]).reshape(-1, 200)
    for step, batch in enumerate(batches):
        rate = 0.1 * (1 - step / len(batches))
        slopes = gradients(layers, pixels[batch], labels[batch])
        for parameter, velocity, slope in zip(parameters, velocities, slopes, strict=True):
            velocity *= 0.9
            velocity += slope
            parameter -= rate * velocity
    return layers


def in_fp32(layers: Layers) -> narrowcast.Model:
    g = narrowcast.GraphBuilder()
    x = g.input("pixels", "float32", ["batch", WIDTHS[0]]) / 255
    for index, (weights, bias) in enumerate(layers):
        x = (g.op("Relu", x) if index > 0 else x) @ weights + bias
    g.output("logits", x)
    return g.build()


def to_codes(weights: Array) -> tuple[Array, Array, Array]:
    """QuantizeV2, run once, so that the model stores a byte for each weight."""
    g = narrowcast.GraphBuilder()
    for name, value in g.quantize_v2(weights)._asdict().items():
        g.output(name, value)
    codes, low, high = narrowcast.InferenceSession(g.build()).run(None, {})
    return codes, low, high


def in_8_bits(layers: Layers) -> narrowcast.Model:
    g = narrowcast.GraphBuilder()
    x = g.input("pixels", "float32", ["batch", WIDTHS[0]]) / 255
    for index, (weights, bias) in enumerate(layers):
        codes = g.quantize_v2(x)
        sums = g.quantized_matmul(
            g.quantized_relu(codes) if index > 0 else codes, to_codes(weights)
        )
        x = g.dequantize(g.requantize(sums, *g.requantization_range(sums))) + bias
    g.output("logits", x)
    return g.build()


def accuracy(model: narrowcast.Model, pixels: Array, labels: Array) -> float:
    """The 8-bit model finds its ranges for each run, so the 100 images of a batch share them."""
    session = narrowcast.InferenceSession(model)
    logits = [session.run(None, {"pixels": batch})[0] for batch in pixels.reshape(-1, 100, 784)]
    return float(np.mean(np.concatenate(logits).argmax(axis=1) == labels))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("-o", "--output", type=Path, help="where to save the 8-bit model")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is missing; run `apt install dataset-fashion-mnist`")

    layers = train(*load(arguments.data, "train"), arguments.epochs)
    pixels, labels = load(arguments.data, "t10k")
    models = {"fp32": in_fp32(layers), "8-bit": in_8_bits(layers)}
    scores = {name: accuracy(model, pixels, labels) for name, model in models.items()}
    for name, model in models.items():
        size = len(model.to_bytes())
        print(f"{name:>5}: {scores[name]:.2%} of {len(labels):,} test images, {size:,} bytes")
    if arguments.output:
        models["8-bit"].save(arguments.output)
    return 0 if scores["fp32"] - scores["8-bit"] <= 0.01 else 1


if __name__ == "__main__":
    sys.exit(main())
