"""Time published models against ONNX Runtime's fp32: as they are, and converted within 5%."""

import re
import statistics
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

import narrowcast
from contests import argument_parser
from engines import ENGINES, ONNX_RUNTIME, OURS
from timing import in_turn, speedups
from zoo import kokoro
from zoo.exhibits import EXHIBITS

METRICS: dict[str, Literal["l2", "spectrum"]] = {
    "piper-voices": "spectrum",
    "whisper-tiny": "l2",
    "detr-resnet-50": "l2",
}
# Each row's name, the original, the file that we run, and the sample that is timed.
Row = tuple[str, Path, Path, Path]


def rows(name: str, folder: Path) -> Iterator[Row]:
    if name == "kokoro":  # docs/speed.md says why it has no converted row.
        model = kokoro.prepare(folder)
        yield f"{name}, fp32", model, model, folder / "0.npz"
        return
    model = EXHIBITS[name].prepare(folder)
    sample = min((folder / "unseen").iterdir())
    yield f"{name}, fp32", model, model, sample
    with warnings.catch_warnings(action="ignore"):
        result = narrowcast.convert(model, folder / "given", budget="5%", metric=METRICS[name])
    result.save(converted := folder / "auto.onnx")
    yield f"{name}, converted ({result.error:.1%})", model, converted, sample


def compare(row: Row, thread_counts: list[int], rounds: int) -> str:
    name, original, file, sample = row
    feeds, times = dict(np.load(sample)), []
    for threads in thread_counts:
        runs = ENGINES[OURS](file, threads), ENGINES[ONNX_RUNTIME](original, threads)
        times.append(in_turn([partial(run, feeds) for run in runs], rounds))
    ours, theirs = (
        " / ".join(f"{1e3 * statistics.median(series):.0f}" for series in of_engine)
        for of_engine in zip(*times, strict=True)
    )
    ratio = statistics.geometric_mean(speedups(*pair)[1] for pair in times)
    return f"| {name} | {ours} | {theirs} | **{ratio:.2f}** |"


def main() -> None:
    args = argument_parser(__doc__).parse_args()
    print("| Model | Ours, ms | ONNX Runtime, ms | Ratio |\n|---|---|---|---|")
    for name in filter(re.compile(args.rows).search, ("kokoro", *METRICS)):
        for row in rows(name, args.folder / name):
            print(compare(row, args.threads, args.rounds), flush=True)


if __name__ == "__main__":
    main()
