"""Timing two things in turn, so that a machine's drift touches both alike."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime

# ONNX Runtime's idle threads spin for a while, which must not slow the engine that runs next.
PAUSE_SECONDS = 0.15
BURST_SECONDS = 0.15


def peer_session(model: Path | bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def burst(run: Callable[[], object]) -> float:
    """The median time of a short burst of runs, after one that warms the caches."""
    time.sleep(PAUSE_SECONDS)
    run()
    times: list[float] = []
    while sum(times) < BURST_SECONDS or len(times) < 3:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(ours: Callable[[], object], theirs: Callable[[], object], rounds: int) -> str:
    """Three cells of a table: each one's milliseconds, and their time over ours with quartiles."""
    pairs = [(burst(ours), burst(theirs)) for _ in range(rounds)]
    low, ratio, high = statistics.quantiles([other / mine for mine, other in pairs], n=4)
    mine, other = (1e3 * statistics.median(times) for times in zip(*pairs, strict=True))
    return f"{mine:.2f} | {other:.2f} | {ratio:.2f} ({low:.2f} to {high:.2f})"
