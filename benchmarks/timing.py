"""Timing things in turn, so that a machine's drift touches all alike."""

import statistics
import time
from collections.abc import Callable, Sequence

BURST_SECONDS = 0.12
Job = Callable[[], object]


def wait_until_idle() -> None:
    """An engine's threads spin for a while after a run, which must not slow the next engine."""
    while True:
        before = time.process_time()
        time.sleep(0.012)
        if time.process_time() - before < 0.002:
            return


def burst(run: Job) -> float:
    """The median time of a short burst of runs, after one that warms the caches."""
    wait_until_idle()
    run()
    times: list[float] = []
    while sum(times) < BURST_SECONDS or len(times) < 3:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def in_turn(jobs: Sequence[Job], rounds: int) -> list[tuple[float, ...]]:
    """For each job, its time in each round."""
    return list(zip(*([burst(job) for job in jobs] for _ in range(rounds)), strict=True))


def speedups(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """The quartiles of their time over ours."""
    ratios = [other / mine for mine, other in zip(ours, theirs, strict=True)]
    return statistics.quantiles(ratios, n=4, method="inclusive")


def comparison(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Three cells of a table: each one's milliseconds, and their time over ours with quartiles."""
    low, ratio, high = speedups(ours, theirs)
    mine, other = (1e3 * statistics.median(series) for series in (ours, theirs))
    return f"{mine:.2f} | {other:.2f} | {ratio:.2f} ({low:.2f} to {high:.2f})"
