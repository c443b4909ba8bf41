"""Check narrowcast against ONNX Runtime on MiniLM and ResNet-50, then time both in turn."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import narrowcast
import workloads
from sentences import Feeds
from timing import peer_session, race

TOLERANCE = 1e-4


def difference(session: Any, peer: Any, feeds: Feeds) -> float:
    got, expected = session.run(None, feeds)[0], peer.run(None, feeds)[0]
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def check_modes(workload: workloads.Workload) -> bool:
    peer = peer_session(workload.model, 1)
    differences = [
        difference(narrowcast.InferenceSession(workload.model, mode=mode), peer, workload.timed)
        for mode in ("fast", "strict", "precise")
    ]
    figures = ", ".join(f"{d:.1e}" for d in differences)
    print(f"{workload.name} differs from ONNX Runtime by {figures} (fast, strict, precise)")
    return max(differences) <= TOLERANCE


def compare(workload: workloads.Workload, model: Path, threads: int, rounds: int) -> str:
    feeds, original = workload.timed, peer_session(workload.model, 1)
    ours, peer = narrowcast.InferenceSession(model, threads=threads), peer_session(model, threads)
    times = race(lambda: ours.run(None, feeds), lambda: peer.run(None, feeds), rounds)
    return (
        f"{threads} | {times}"
        f" | {difference(ours, original, feeds):.1%}, {difference(peer, original, feeds):.1%}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark"))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)

    chosen = [workloads.minilm(), workloads.resnet(args.folder)]
    if not all(map(check_modes, chosen)):
        print(f"The engines disagree by more than {TOLERANCE}.", file=sys.stderr)
        return 1
    files = [
        (workload, kind, model)
        for workload in chosen
        for kind, model in {
            "fp32": workload.model,
            "int8, ours": workloads.int8_by_narrowcast(workload, args.folder),
            "int8, theirs": workloads.int8_by_onnxruntime(workload, args.folder),
        }.items()
    ]
    print(f"\nnarrowcast {narrowcast.__version__}, ONNX Runtime {onnxruntime.__version__}\n")
    print("| Model | File | Threads | Ours, ms | Theirs, ms | Ratio (quartiles) | Errors |")
    print("|---|---|---|---|---|---|---|")
    for workload, kind, model in files:
        for threads in args.threads:
            row = compare(workload, model, threads, args.rounds)
            print(f"| {workload.name} | {kind} | {row} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
