"""Time narrow formats, precise mode and larger batches against narrowcast's own fp32."""

import re
import statistics
from dataclasses import replace
from functools import partial

import numpy as np

import narrowcast
from contests import Subject, argument_parser, subjects
from engines import ENGINES, OURS
from timing import in_turn

FORMATS = ("fp16", "bf16", "int8")
BATCHED = ("ResNet-50", "MobileNetV2", "MiniLM, 128 tokens")


def cells(subject: Subject, threads: int, batched: bool, rounds: int) -> list[str]:
    """Each time as a multiple of fp32's."""
    workload = subject.load()
    files = [workload.model] + [subject.converted(f"default.{to}", to=to) for to in FORMATS]
    runs = [ENGINES[OURS](file, threads) for file in files]
    jobs = [partial(workload.job, run) for run in runs]
    if batched:
        precise = narrowcast.InferenceSession(workload.model, threads=threads, mode="precise")
        tenfold = [{n: np.repeat(x, 10, 0) for n, x in feeds.items()} for feeds in workload.timed]
        jobs.append(partial(workload.job, partial(precise.run, None)))
        jobs.append(partial(replace(workload, timed=tenfold).job, runs[0]))
    wide, *others = in_turn(jobs, rounds)
    ratios = [statistics.median(np.divide(times, wide)) for times in others]
    return [f"{ratio:.2f}" for ratio in ratios] + ([] if batched else ["", ""])


def main() -> None:
    args = argument_parser(__doc__).parse_args()
    every = subjects(args.folder, args.cases)
    print(f"| Model | Threads | {' | '.join(FORMATS)} | Precise | Ten times the batch |")
    print("|---" * (len(FORMATS) + 4) + "|")
    for name in filter(re.compile(args.rows).search, [*BATCHED, *(c.name for c in args.cases)]):
        for threads in args.threads:
            row = cells(every[name], threads, name in BATCHED, args.rounds)
            print("|", " | ".join([name, str(threads), *row]), "|", flush=True)


if __name__ == "__main__":
    main()
