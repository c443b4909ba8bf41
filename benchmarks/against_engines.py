"""Time narrowcast, ONNX Runtime and OpenVINO in turn, each on the file that suits it best."""

import argparse
import re
import statistics
import sys
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from contests import Contest, Judge, argument_parser, contests
from engines import ENGINES, ONNX_RUNTIME, OURS, Run, footprint, profile
from timing import burst, in_turn, speedups

# ONNX Runtime's own fp32 error reaches 3e-4.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Entry:
    file: Path
    run: Run
    error: float


def fastest_entry(contest: Contest, judge: Judge, engine: str, threads: int) -> Entry | None:
    """Of the files that `engine` loads, and on which it is about as right as ONNX Runtime."""
    entries = []
    for file in contest.files[engine]:
        try:
            run = ENGINES[engine](file, threads)
            entry = Entry(file, run, judge.error(run))
            if engine != ONNX_RUNTIME and file.suffix == ".onnx":
                expected = judge.error(ENGINES[ONNX_RUNTIME](file, 0))
                if not entry.error <= 1.5 * expected + TOLERANCE:
                    raise ValueError(f"its error is {entry.error:.2%}, against {expected:.2%}")
            entries.append(entry)
        except Exception as error:
            if engine == OURS:
                raise
            print(f"{engine} cannot run {file.name}: {str(error)[-160:]!r}", file=sys.stderr)
    if len(entries) > 1:
        entries.sort(key=lambda entry: burst(partial(contest.workload.job, entry.run)))
    return entries[0] if entries else None


def share_of_limit(contest: Contest, file: Path, threads: int) -> float:
    feeds = contest.workload.timed[0] | contest.workload.cache
    return float(profile(file, feeds, threads)["share_of_limit"])


def compare(name: str, contest: Contest, args: argparse.Namespace) -> tuple[float, str]:
    """Prints a row for each thread count. Returns their mean ratio, and the row of footprints."""
    workload, judge, ratios = contest.workload, Judge(contest.workload), []
    for threads in args.threads:
        found = {engine: fastest_entry(contest, judge, engine, threads) for engine in contest.files}
        entries = {engine: entry for engine, entry in found.items() if entry}
        jobs = [partial(workload.job, entry.run) for entry in entries.values()]
        ours, *peers = times = in_turn(jobs, args.rounds)
        low, ratio, high = speedups(ours, min(peers, key=statistics.median))
        ratios.append(ratio)
        cells = {engine: "fails" if engine in found else "" for engine in ENGINES}
        for (engine, entry), series in zip(entries.items(), times, strict=True):
            cells[engine] = f"{1e3 * statistics.median(series) / len(workload.timed):.3g}"
            cells[engine] += f" ({entry.error:.1%})" if entry.error > TOLERANCE else ""
        share = "" if args.quick else f"{share_of_limit(contest, entries[OURS].file, threads):.0%}"
        spread = f"{ratio:.2f} ({low:.2f} to {high:.2f})"
        print(row(name, threads, *cells.values(), spread, share), flush=True)
    cells = dict.fromkeys(ENGINES, "")
    for engine, entry in {} if args.quick else entries.items():
        seconds, peak = footprint(engine, entry.file, replace(workload, samples=[]).job)
        cells[engine] = f"{1e3 * seconds:.0f} ms, {peak / 1e6:.0f} MB"
    mean = statistics.geometric_mean(ratios)
    return mean, row(name, f"{mean:.2f}", *cells.values())


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def heading(*columns: str) -> str:
    return f"\n{row(*columns)}\n{'|---' * len(columns)}|"


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--quick", action="store_true", help="no limits, load times or memory")
    args = parser.parse_args()
    rows = contests(args.folder, args.cases)
    chosen = {name: prepare() for name, prepare in rows if re.search(args.rows, name)}

    print(*(f"{name} {version(name)}" for name in (OURS, "onnxruntime", "openvino")), sep=", ")
    times = [f"{engine}, ms (error)" for engine in ENGINES]
    print(heading("Workload", "Threads", *times, "Ratio (quartiles)", "Share of limit"))
    results = {name: compare(name, contest, args) for name, contest in chosen.items()}
    print(heading("Workload", "Mean ratio", *(f"{engine}: load, memory" for engine in ENGINES)))
    print(*(line for _, line in results.values()), "", sep="\n")
    groups = {"auto": [name for name in results if name.endswith("auto")]}
    groups["the folders in fp32"] = [f"{case.name}, fp32" for case in args.cases]
    for group, names in groups.items():
        if means := [results[name][0] for name in names if name in results]:
            print(f"Geometric mean of {group}: {statistics.geometric_mean(means):.2f}")


if __name__ == "__main__":
    main()
