"""Time reductions against the memory's bandwidth, and an LSTM against ONNX Runtime."""

import argparse
import ctypes
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import narrowcast
from engines import peer_session
from timing import burst, race

Floats = NDArray[np.float32]
SIDE = 4096
REDUCTIONS: dict[str, Callable[..., Floats]] = {
    "ReduceSum": np.sum,
    "ReduceMax": np.max,
    "ReduceL2": np.linalg.norm,
}
WIDTH, HIDDEN, STEPS = 256, 512, 100


def fastest_read(x: Floats, threads: int) -> Callable[[], object]:
    """A loop that only reads `x`, in as many streams as suit this processor best."""
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "read.so"), Path(__file__).with_name("read_memory.cc")
        flags = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run(["g++", *flags, source, "-o", library], check=True)
        read = ctypes.CDLL(str(library)).read_memory
    arguments = ctypes.c_void_p(x.ctypes.data), ctypes.c_size_t(x.nbytes), threads
    return min((partial(read, *arguments, doublings) for doublings in range(4)), key=burst)


def aligned_matrix() -> Floats:
    values = np.random.default_rng(0).standard_normal(SIDE * SIDE + 16, np.float32)
    first = -values.ctypes.data % 64 // values.itemsize
    return values[first : first + SIDE * SIDE].reshape(SIDE, SIDE)


def reduction_rows(threads: int, rounds: int) -> Iterator[str]:
    x = aligned_matrix()
    read = fastest_read(x, threads)
    for op, formula in REDUCTIONS.items():
        for axis, side in ((1, "inner"), (0, "outer")):
            graph = narrowcast.GraphBuilder()
            graph.output("y", graph.op(op, graph.input("x", x.dtype, x.shape), [axis], keepdims=0))
            run = partial(
                narrowcast.InferenceSession(graph.build(), threads=threads).run, None, {"x": x}
            )
            np.testing.assert_allclose(
                run()[0], formula(x.astype(np.float64), axis=axis), atol=1e-4
            )
            yield f"| {op}, {side} | {threads} | {race(run, read, rounds)} |"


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
        yield f"| {batch} | {threads} | {race(ours, theirs, rounds)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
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
