"""Time each feature through each interface, on a small and a large input, and list the worst first.

Each row is set against the plainest way to do that job with another tool.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import timeit
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import architectures
import narrowcast
from engines import peer_session
from sentences import Feeds
from timing import Job, burst
from tosa_mobilenet import mobilenet

# A job that takes so long is run only once in a round.
LONG_SECONDS = 1
RNG = np.random.default_rng(0)
NATIVE_COMMAND = Path(narrowcast.__file__).with_name("bin") / "narrowcast"
# What `narrowcast run` does.
PEER_SCRIPT = """
import pathlib, sys, numpy, onnxruntime
model, data, out, threads = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(threads)
session = onnxruntime.InferenceSession(model, options)
if data.endswith(".npy"):
    samples = ({"x": x[None]} for x in numpy.load(data))
else:
    samples = (dict(numpy.load(path)) for path in pathlib.Path(data).iterdir())
for number, feeds in enumerate(samples):
    numpy.savez(f"{out}/{number}", *session.run(None, feeds))
"""


@dataclass(frozen=True)
class Row:
    """Both functions return seconds."""

    feature: str
    interface: str
    subject: str
    ours: Callable[[], float]
    peer: str
    theirs: Callable[[], float]


def timed(*jobs: Job) -> Callable[[], float]:
    def run() -> list[object]:
        return [job() for job in jobs]

    def seconds() -> float:
        first = timeit.timeit(run, number=1)
        return first if first > LONG_SECONDS else burst(run)

    return seconds


class Rows:
    def __init__(self, folder: Path, threads: int) -> None:
        self._folder, self._threads = folder, threads
        self._out = folder / "out"
        self._out.mkdir()

    def _command(self, *words: object) -> bytes:
        arguments = [NATIVE_COMMAND, *words, f"--threads={self._threads}"]
        done = subprocess.run(list(map(str, arguments)), capture_output=True, check=False)
        if done.returncode > 1:
            raise RuntimeError(done.stderr.decode())
        return done.stdout

    def _session(self, model: Any, **options: Any) -> narrowcast.InferenceSession:
        return narrowcast.InferenceSession(model, threads=self._threads, **options)

    def _save(self, name: str, samples: list[Feeds]) -> Path:
        (folder := self._folder / f"{name}.samples").mkdir()
        for number, feeds in enumerate(samples):
            np.savez(folder / f"{number}.npz", allow_pickle=False, **feeds)
        return folder

    def _from_files(self, feature: str, name: str, model: Path, data: Path) -> Row:
        ours = partial(self._command, "run", model, "--data", data, "-o", self._out)
        script = [sys.executable, "-c", PEER_SCRIPT, model, data, self._out, self._threads]
        theirs = partial(subprocess.check_call, list(map(str, script)))
        return Row(feature, "command", name, timed(ours), "ONNX Runtime's script", timed(theirs))

    def network(self, name: str) -> Iterator[Row]:
        (model := self._folder / name / "model.onnx").parent.mkdir()
        architectures.export(name, model)
        feeds = dict(np.load(model.parent / "eval/0.npz"))
        data = self._save(name, [{n: x * k for n, x in feeds.items()} for k in (1, 0.9, 0.8, 0.7)])

        def row(feature: str, interface: str, ours: Job, peer: str, *theirs: Job) -> Row:
            return Row(feature, interface, name, timed(ours), peer, timed(*theirs))

        def in_cpp() -> float:
            words = "bench", model, "--data", data, "--seconds=0.2", "--json"
            return float(json.loads(self._command(*words))["median_seconds"])

        loads = partial(self._session, model), partial(peer_session, model, self._threads)
        run, peer = (partial(load().run, None, feeds) for load in loads)
        yield row("run", "Python", run, "ONNX Runtime", peer)
        yield Row("run", "C++", name, in_cpp, "ONNX Runtime", timed(peer))
        yield self._from_files("run", name, model, data)
        first, peers_first = (lambda load=load: load().run(None, feeds) for load in loads)
        yield row("load and first run", "Python", first, "ONNX Runtime", peers_first)

        # For each of four samples, a verdict takes two runs in fp64 and a fast one. An explanation
        # adds five gradients in fp64, and eight more runs for local errors and replays.
        module, example = architectures.build(name)
        module, wide = module.double(), [x.double() for x in example.values()]
        in_fp64 = torch.no_grad()(lambda: module(*wide))

        def gradients() -> None:
            inputs = [x.clone().requires_grad_() for x in wide]
            output = module(*inputs)
            for _ in range(5):
                torch.autograd.grad(output, inputs, torch.randn_like(output), retain_graph=True)

        judge = [in_fp64, in_fp64, peer] * 4
        blame = judge + ([gradients] + [in_fp64] * 7) * 4
        precise = partial(self._session(model, mode="precise").run, None, feeds)
        yield row("precise mode", "Python", precise, "PyTorch in fp64", in_fp64)
        narrowed = model.with_name("narrowed.onnx")
        narrowcast.convert(model, data, to="fp16", budget="50%").save(narrowed)
        for feature, theirs in (("verify", judge), ("explain", blame)):
            call = partial(getattr(narrowcast, feature), model, narrowed, data)
            yield row(feature, "Python", partial(call, threads=self._threads), "PyTorch", *theirs)
            command = partial(self._command, feature, model, narrowed, "--data", data)
            yield row(feature, "command", command, "PyTorch", *theirs)

    def samples(self, count: int, length: int) -> Iterator[Row]:
        g, name = narrowcast.GraphBuilder(), f"{count:,} of {length:,}"
        g.output("y", g.op("ReduceMax", g.input("x", "float32", [1, length])))
        g.build().save(model := self._folder / f"{name}.onnx")
        x = RNG.standard_normal((count, length), np.float32)
        np.save(stacked := model.with_suffix(".npy"), x)
        yield self._from_files("stacked samples", name, model, stacked)
        folder = self._save(name, [{"x": row[None]} for row in x])
        yield self._from_files("a folder of samples", name, model, folder)

    def _against_peer(self, feature: str, name: str, ours: Job, model: bytes, feeds: Feeds) -> Row:
        theirs = partial(peer_session(model, self._threads).run, None, feeds)
        return Row(feature, "Python", name, timed(ours), "ONNX Runtime", timed(theirs))

    def reduction(self, shape: tuple[int, ...], axes: list[int], algorithm: str) -> Row:
        g, feeds = narrowcast.GraphBuilder(), {"x": RNG.standard_normal(shape, np.float32)}
        g.output("y", g.reduction(g.input("x", "float32", shape), axes, algorithm))
        ours = partial(self._session(g.build()).run, None, feeds)
        name = f"{algorithm} of {list(shape)} over {axes}"
        return self._against_peer("reduction", name, ours, g.build().to_bytes(), feeds)

    def packed_lstm(self, sequences: int, size: int) -> Row:
        """The peer has a padded batch, and its lengths."""
        lengths = RNG.integers(5, 40, sequences)
        w = 0.05 * RNG.standard_normal((size, 4 * size), np.float32)
        x = RNG.standard_normal((lengths.max(), sequences, size), np.float32)
        packed: Feeds = {"x": x.reshape(-1, size)[: lengths.sum()], "n": lengths}
        padded: Feeds = {"x": x, "n": lengths.astype(np.int32)}
        g, h = narrowcast.GraphBuilder(), narrowcast.GraphBuilder()
        rows, counts = (g.input(name, a.dtype, a.shape) for name, a in packed.items())
        g.output("y", g.packed_lstm(rows, counts, w, w, w[0])[0])
        rows, counts = (h.input(name, a.dtype, a.shape) for name, a in padded.items())
        h.output("y", h.op("LSTM", rows, w.T[None], w.T[None], None, counts, hidden_size=size))
        ours = partial(self._session(g.build()).run, None, packed)
        name = f"{sequences} sequences, {size} units"
        return self._against_peer("packed LSTM", name, ours, h.build().to_bytes(), padded)

    def tosa(self, kind: str) -> Row:
        from tosa_tools import tosa_reference_model

        graph = mobilenet(kind)
        file, name = graph.serialize(), f"MobileNetV2 in {kind}"
        theirs = timed(partial(tosa_reference_model.run, file, list(graph.feeds.values())))
        ours = timed(lambda: self._session(file).run(None, graph.feeds))
        return Row("TOSA, load and run", "Python", name, ours, "Arm's reference model", theirs)

    def all(self, networks: list[str]) -> Iterator[Row]:
        for name in networks:
            yield from self.network(name)
        yield from self.samples(5000, 64)
        yield from self.samples(60, 1_000_000)
        for shape in ((3, 24, 7, 7), (16, 200, 56, 56)):
            yield self.reduction(shape, [2, 3], "mean")
            yield self.reduction(shape, [1], "max")
        yield from (self.packed_lstm(3, 40), self.packed_lstm(48, 400))
        yield from map(self.tosa, ("i8", "f32"))


def measure(row: Row, rounds: int) -> tuple[float, str]:
    times = [(row.ours(), row.theirs()) for _ in range(rounds)]
    ours, theirs = (1e3 * statistics.median(series) for series in zip(*times, strict=True))
    cells = row.feature, row.interface, row.subject, f"{ours:.3g}", row.peer, f"{theirs:.3g}"
    return theirs / ours, f"| {' | '.join(cells)} | {theirs / ours:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="*", default=["shufflenet", "segformer"])
    parser.add_argument("--rows", default="", help="a regular expression that picks features")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tosa-tools", required=True, help="the folder that holds Arm's package")
    args = parser.parse_args()
    sys.path.append(args.tosa_tools)  # Last, as it brings an older NumPy.
    torch.set_num_threads(args.threads)
    # Arm's model writes to standard output on each run, so the table gets a descriptor of its own.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        rows = Rows(Path(folder), args.threads).all(args.networks)
        results = [measure(row, args.rounds) for row in rows if re.search(args.rows, row.feature)]
    print("| Feature | Interface | Input | Ours, ms | Against | Theirs, ms | Ratio |")
    print("|---" * 7 + "|", *(line for _, line in sorted(results)), sep="\n")


if __name__ == "__main__":
    main()
