"""Check each model of the zoo against ONNX Runtime, convert it, and print a table."""

import argparse
import sys
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime

import narrowcast
from engines import peer_session
from sentences import Feeds
from workloads import ALL_NARROW
from zoo.exhibits import EXHIBITS

TOLERANCE = 1e-3
Format = Literal["fp16", "int8"]
# The share of multiply-adds below which a conversion is explained.
GOALS: dict[Format, float] = {"fp16": 0.9, "int8": 0.5}


def difference(session: Any, peer: Any, samples: list[Feeds]) -> float:
    """Of the output that differs most, over all samples."""
    worst = 0.0
    got, expected = ([engine.run(None, feeds) for feeds in samples] for engine in (session, peer))
    for ours, theirs in zip(zip(*got, strict=True), zip(*expected, strict=True), strict=True):
        if [array.shape for array in ours] != [array.shape for array in theirs]:
            return np.inf
        a, b = (np.concatenate(arrays, None, dtype=np.float64) for arrays in (ours, theirs))
        worst = np.maximum(worst, np.linalg.norm(a - b) / np.linalg.norm(b))
    return float(worst)


def shortfall(
    model: Path, samples: list[Feeds], to: Format, result: narrowcast.Conversion, threads: int
) -> str:
    """Why `convert` left nodes wide, and what `explain` blames when no budget holds it back."""
    shares: dict[str, float] = defaultdict(float)
    for node in result.wide_nodes:
        shares[node.reason] += node.share
    wide = [f"{share:.0%} because {reason}" for reason, share in shares.items() if share >= 0.005]
    narrowest = narrowcast.convert(model, samples, to=to, budget=ALL_NARROW, threads=threads)
    found = narrowcast.explain(model, narrowest, samples[:2], threads=threads)
    cause = found.causes[0]
    return (
        f"{result.failure or 'wide are ' + ', '.join(wide)}. With {found.narrow_share:.0%} narrow"
        f" the error is {found.error:.1%}, and `explain` gives {cause.share:.0%} of it to"
        f" `{cause.tensor}`: {cause.cause} ({cause.detail})."
    )


def visit(name: str, folder: Path, formats: list[Format], threads: int, notes: list[str]) -> bool:
    """Prints a model's row. True if it agrees with ONNX Runtime and converts."""
    exhibit = EXHIBITS[name]
    model = exhibit.prepare(folder)
    unseen = [dict(np.load(path)) for path in sorted((folder / "unseen").iterdir())]
    peer = peer_session(model, threads)
    apart = difference(narrowcast.InferenceSession(model, threads=threads), peer, unseen)
    passed = apart <= TOLERANCE
    cells = [name, exhibit.exporter or "as published", str(exhibit.count), f"{apart:.1e}"]
    for to in formats:
        result = narrowcast.convert(model, folder / "given", to=to, threads=threads)
        passed &= result.within_budget
        if result.within_budget:
            result.save(path := folder / f"{to}.onnx")
            in_peer = difference(peer_session(path, threads), peer, unseen)
            cells += [f"{result.narrow_share:.1%}", f"{result.error:.2%}, {in_peer:.2%}"]
        else:
            cells += ["none", ""]
        if result.narrow_share < GOALS[to]:
            notes.append(f"- {name} in {to}: {shortfall(model, unseen, to, result, threads)}")
    print("|", " | ".join(cells), "|", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/zoo", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=EXHIBITS, default=list(EXHIBITS))
    parser.add_argument("--to", nargs="*", choices=GOALS, default=list(GOALS))
    parser.add_argument("--folder", type=Path, default=Path("build/zoo"))
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()
    # The table gives the number of samples.
    warnings.filterwarnings("ignore", ".* too few to (trust|tell)")

    print(f"narrowcast {narrowcast.__version__}, ONNX Runtime {onnxruntime.__version__}\n")
    columns = ["Model", "Exporter", "Samples", "fp32 difference"]
    columns += [f"{to} {figure}" for to in args.to for figure in ("share", "errors")]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    notes: list[str] = []
    passed = [visit(name, args.folder / name, args.to, args.threads, notes) for name in args.models]
    print("", *notes, sep="\n")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
