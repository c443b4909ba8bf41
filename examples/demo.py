"""Convert a sentence-embedding model to int8, and check the result on other sentences."""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import narrowcast
import sentences
from sentences import Feeds

BUDGET = 0.05


def build_small_model(path: Path, texts: list[str]) -> list[Feeds]:
    """Write a random-weight text encoder that reads bytes, and return `texts` encoded for it."""
    rng = np.random.default_rng(0)
    shapes = {"table": (256, 256), "up": (256, 1024), "down": (1024, 256)}
    weights = [
        numpy_helper.from_array(rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32), name)
        for name, shape in shapes.items()
    ]
    nodes = [
        helper.make_node("Gather", ["table", "bytes"], ["embedded"]),
        helper.make_node("MatMul", ["embedded", "up"], ["wide"]),
        helper.make_node("Relu", ["wide"], ["active"]),
        helper.make_node("MatMul", ["active", "down"], ["features"]),
    ]
    graph = helper.make_graph(
        nodes,
        "encoder",
        [helper.make_tensor_value_info("bytes", TensorProto.INT64, ["length"])],
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["length", 256])],
        weights,
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return [{"bytes": np.array(list(text.encode()), np.int64)} for text in texts]


def prepare(folder: Path) -> tuple[Path, list[Feeds], list[Feeds]]:
    """Return a model, samples to convert it with, and other samples to verify it on."""
    texts = sentences.FOR_CONVERTING + sentences.FOR_VERIFYING
    try:
        model, tokenizer = sentences.fetch_minilm()
    except Exception as error:  # The hub's client raises many kinds, and any means the same here.
        print(f"Cannot fetch {sentences.REPOSITORY} ({type(error).__name__}): is there no network?")
        print("Using a small model with random weights instead.")
        model = folder / "small.onnx"
        samples = build_small_model(model, texts)
    else:
        print(f"Model: {sentences.REPOSITORY}")
        samples = [sentences.encode(tokenizer, [text]) for text in texts]
    split = len(sentences.FOR_CONVERTING)
    return model, samples[:split], samples[split:]


def error_in_onnxruntime(model: Path, narrowed: Path, samples: list[Feeds]) -> float:
    """The narrowed file's error when ONNX Runtime runs both it and the original."""
    expected, got = (
        np.concatenate([session.run(None, sample)[0].ravel() for sample in samples])
        for session in map(onnxruntime.InferenceSession, (model, narrowed))
    )
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build/demo"))
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    model, samples, other_samples = prepare(folder)

    print(f"\nConverting to int8 within {BUDGET:.0%}, on {len(samples)} sentences", flush=True)
    conversion = narrowcast.convert(model, samples, to="int8", budget=BUDGET)
    print(conversion)
    narrowed = folder / "model.int8.onnx"
    conversion.save(narrowed)

    print(f"\nVerifying on {len(other_samples)} other sentences", flush=True)
    verdict = narrowcast.verify(model, narrowed, other_samples, budget=BUDGET)
    print(verdict)
    peer_error = error_in_onnxruntime(model, narrowed, other_samples)
    print(f"\nIn ONNX Runtime its error is {peer_error:.2%}. The file is {narrowed}")
    return 0 if verdict.within_budget and peer_error <= BUDGET else 1


if __name__ == "__main__":
    sys.exit(main())
