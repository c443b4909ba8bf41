"""Time networks of many kinds against the faster of ONNX Runtime and OpenVINO, worst first."""

import re
import statistics
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import architectures
from contests import Judge, argument_parser
from engines import ENGINES, OURS
from timing import in_turn, speedups
from workloads import Workload, in_folder, made

TOLERANCE = 1e-3


def right_engines(workload: Workload, threads: int) -> Iterator[tuple[str, partial[None]]]:
    judge = Judge(workload)
    for engine, start in ENGINES.items():
        try:
            run = start(workload.model, threads)
            if not (error := judge.error(run)) <= TOLERANCE:
                raise RuntimeError(f"{engine} is {error:.2%} off")
        except RuntimeError:
            if engine == OURS:
                raise
            continue
        yield engine, partial(workload.job, run)


def compare(case: Path, thread_counts: list[int], rounds: int) -> tuple[float, str]:
    workload, ratios = in_folder(case), []
    cells: dict[str, list[str]] = {engine: [] for engine in ENGINES}
    for threads in thread_counts:
        jobs = dict(right_engines(workload, threads))
        ours, *peers = times = in_turn(list(jobs.values()), rounds)
        ratios.append(speedups(ours, min(peers, key=statistics.median))[1])
        for engine, series in zip(jobs, times, strict=True):
            cells[engine].append(f"{1e3 * statistics.median(series):.3g}")
    ratio = statistics.geometric_mean(ratios)
    figures = " | ".join(" / ".join(cell) or "fails" for cell in cells.values())
    return ratio, f"| {case.name} | {figures} | **{ratio:.2f}** |"


def main() -> None:
    args = argument_parser(__doc__).parse_args()
    cases = list(args.cases)
    for name in () if cases else filter(re.compile(args.rows).search, architectures.ARCHITECTURES):
        with warnings.catch_warnings(action="ignore"):
            path = args.folder / name / "model.onnx"
            cases.append(made(path, partial(architectures.export, name)).parent)
    ratios, rows = zip(*sorted(compare(c, args.threads, args.rounds) for c in cases), strict=True)
    print(f"| Network | {', ms | '.join(ENGINES)}, ms | Ratio |\n|---|---|---|---|---|")
    print(*rows, f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}", sep="\n")


if __name__ == "__main__":
    main()
