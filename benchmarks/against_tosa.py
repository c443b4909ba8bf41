"""Time Arm's TOSA reference model and narrowcast in turn, on MobileNetV2 in int8 and in fp32.

Each has one thread, and the times are that thread's own.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

import narrowcast
from tosa_mobilenet import mobilenet

TOLERANCE = {"i8": 0, "f32": 1e-4}


def seconds(job: Callable[[], Any]) -> float:
    start = time.thread_time()
    job()
    return time.thread_time() - start


def compare(arm: Any, kind: str, mode: Literal["fast", "precise"], rounds: int) -> bool:
    graph = mobilenet(kind)
    file, inputs = graph.serialize(), list(graph.feeds.values())
    session = narrowcast.InferenceSession(file, mode=mode, threads=1)
    jobs: list[Callable[[], Any]] = [
        # Arm's model has no call that runs a graph which it has read before.
        lambda: arm.run(file, inputs, precise_mode=int(mode == "precise")),
        lambda: narrowcast.InferenceSession(file, mode=mode, threads=1).run(None, graph.feeds),
        lambda: session.run(None, graph.feeds),
    ]
    expected = arm.run(file, inputs)[0][0].astype(np.float64)
    difference = np.abs(jobs[2]()[0] - expected).max() / np.abs(expected).max()
    times = [[seconds(job) for job in jobs] for _ in range(rounds)]
    peer, cold, warm = (1000 * statistics.median(column) for column in zip(*times, strict=True))
    ours = " | ".join(f"{own:.1f} ms | {peer / own:.1f}" for own in (warm, cold))
    print(f"| {kind} | {mode} | {peer:.0f} ms | {ours} | {difference:.0e} |", flush=True)
    return bool(difference <= TOLERANCE[kind])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    from tosa_tools import tosa_reference_model  # It reads that variable as it loads.

    # Arm's model writes to standard output on each run, so the table gets a descriptor of its own.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    print("| Graph | Mode | Arm | Run | Ratio | Load and run | Ratio | Difference |")
    print("|---|---|---|---|---|---|---|---|")
    agreed = [
        compare(tosa_reference_model, kind, mode, arguments.rounds)
        for kind in TOLERANCE
        for mode in ("fast", "precise")
    ]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
