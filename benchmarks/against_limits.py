"""Time reductions against the memory's bandwidth, and an LSTM against ONNX Runtime."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import narrowcast
from engines import peer_session, profile
from timing import comparison, in_turn

Floats = NDArray[np.float32]
SIDE = 4096
REDUCTIONS: dict[str, Callable[..., Floats]] = {
    "ReduceSum": np.sum,
    "ReduceMax": np.max,
    "ReduceL2": np.linalg.norm,
}
WIDTH, HIDDEN, STEPS = 256, 512, 100


def against_reading(model: Path, x: Floats, threads: int, rounds: int) -> str:
    """Three cells: our milliseconds, those of only reading `x`, and their ratio with quartiles."""
    nodes = [profile(model, {"x": x}, threads)["profile"][0] for _ in range(rounds)]
    ours = [node["seconds"] for node in nodes]
    return comparison(ours, [node["seconds"] * node["share_of_limit"] for node in nodes])


def reduction_rows(threads: int, rounds: int) -> Iterator[str]:
    x = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32)
    for op, formula in REDUCTIONS.items():
        for axis, side in ((1, "inner"), (0, "outer")):
            graph = narrowcast.GraphBuilder()
            graph.output("y", graph.op(op, graph.input("x", x.dtype, x.shape), [axis], keepdims=0))
            with tempfile.TemporaryDirectory() as folder:
                graph.build().save(model := Path(folder, "model.onnx"))
                [got] = narrowcast.InferenceSession(model, threads=threads).run(None, {"x": x})
                np.testing.assert_allclose(got, formula(x.astype(np.float64), axis=axis), atol=1e-4)
                yield f"| {op}, {side} | {threads} | {against_reading(model, x, threads, rounds)} |"


def lstm_rows(threads: int, rounds: int) -> Iterator[str]:
    rng = np.random.default_rng(0)
    shapes = ((1, 4 * HIDDEN, WIDTH), (1, 4 * HIDDEN, HIDDEN), (1, 8 * HIDDEN))
    weights = [0.05 * rng.standard_normal(shape, np.float32) for shape in shapes]
    for batch in (1, 16):
        x = rng.standard_normal((STEPS, batch, WIDTH), np.float32)
        graph = narrowcast.GraphBuilder()
        rows = graph.input("x", x.dtype, x.shape)
        graph.output("y", graph.op("LSTM", rows, *weights, hidden_size=HIDDEN))
        model = graph.build().to_bytes()
        ours = partial(narrowcast.InferenceSession(model, threads=threads).run, None, {"x": x})
        theirs = partial(peer_session(model, threads).run, None, {"x": x})
        np.testing.assert_allclose(ours()[0], theirs()[0], atol=1e-4)
        yield f"| {batch} | {threads} | {comparison(*in_turn([ours, theirs], rounds))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    tables = {
        "Reduction | Threads | Ours, ms | Reading, ms | Share of bandwidth": reduction_rows,
        "LSTM batch | Threads | Ours, ms | ONNX Runtime, ms | Ratio": lstm_rows,
    }
    for heading, rows in tables.items():
        print(f"\n| {heading} (quartiles) |\n|---|---|---|---|---|")
        for threads in args.threads:
            for row in rows(threads, args.rounds):
                print(row, flush=True)


if __name__ == "__main__":
    main()
