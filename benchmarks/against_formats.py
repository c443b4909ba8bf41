"""Check the cost model: time the file that `auto` writes against those of each explicit format.

The budget is so loose that only speed decides. Each model is a stack of one kind of layer.
"""

import argparse
import re
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import narrowcast
from engines import ENGINES, OURS
from timing import in_turn

FORMATS: dict[str, dict[str, Any]] = {
    "fp16 weights": {"to": "fp16", "weights_only": True},
    "int8 weights": {"to": "int8", "weights_only": True},
    "int4": {"to": "int4"},
    "int8": {"to": "int8"},
    "int16": {"to": "int16"},
    "auto": {},
}


@dataclass(frozen=True)
class Stack:
    layers: int
    shape: tuple[int, ...]
    filters: tuple[int, ...]

    def __str__(self) -> str:
        kind = "MatMul" if len(self.filters) == 2 else "Conv"
        return f"{self.layers} layers, {kind} of {list(self.shape)} by {list(self.filters)}"

    def save(self, path: Path) -> None:
        rng, graph = np.random.default_rng(0), narrowcast.GraphBuilder()
        x = graph.input("x", "float32", self.shape)
        for _ in range(self.layers):
            weights = rng.standard_normal(self.filters, np.float32)
            weights *= (2 / weights[0].size) ** 0.5
            if weights.ndim == 2:
                x = graph.op("MatMul", x, weights)
            else:
                groups, pads = self.shape[1] // self.filters[1], [self.filters[2] // 2] * 4
                x = graph.op("Conv", x, weights, group=groups, pads=pads)
            x = graph.op("Relu", x)
        graph.output("y", x)
        graph.build().save(path)


def stacks() -> Iterator[Stack]:
    # The weights lie in the second-level cache, in the third, and in memory.
    for layers, width in ((16, 32), (16, 64), (6, 128), (8, 256), (4, 512), (16, 1024)):
        for rows in (1, 4, 16, 128) if width < 1024 else (1, 4, 16):
            yield Stack(layers, (rows, width), (width, width))
    for channels, side in ((8, 8), (8, 64), (16, 56), (32, 28), (64, 56), (128, 14), (512, 7)):
        for taps in (1, 3):
            yield Stack(4, (1, channels, side, side), (channels, channels, taps, taps))
    for channels, side, taps in ((32, 112, 3), (384, 14, 5)):
        yield Stack(4, (1, channels, side, side), (channels, 1, taps, taps))


def seconds(stack: Stack, folder: Path, rounds: int) -> list[float]:
    """Of the original, and then of each format."""
    files = [folder / f"{name}.onnx" for name in ("fp32", *FORMATS)]
    stack.save(files[0])
    rng = np.random.default_rng(1)
    samples = [{"x": rng.standard_normal(stack.shape, np.float32)} for _ in range(16)]
    for file, options in zip(files[1:], FORMATS.values(), strict=True):
        result = narrowcast.convert(files[0], samples, budget="1000%", threads=1, **options)
        result.save(file) if result.within_budget else stack.save(file)
    jobs = [partial(ENGINES[OURS](file, 1), samples[0]) for file in files]
    return [statistics.median(times) for times in in_turn(jobs, rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="", help="a regular expression that picks rows by name")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print(f"| Model | fp32, µs | {' | '.join(FORMATS)} | auto over the fastest |")
    print("|---" * (len(FORMATS) + 3) + "|")
    for stack in stacks():
        if not re.search(args.rows, str(stack)):
            continue
        with tempfile.TemporaryDirectory() as folder:
            times = seconds(stack, Path(folder), args.rounds)
        cells = [f"{1e6 * time:.1f}" for time in times] + [f"{times[-1] / min(times[:-1]):.2f}"]
        print("|", " | ".join([str(stack), *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
