"""Race narrowcast against the fastest peer that keeps the same error budget.

Every tool narrows a model from the same samples, and is judged on others. The peers also run the
original as they come, which for OpenVINO is in bf16 where the processor has that.
"""

import json
import re
import statistics
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import narrowcast
import workloads
from contests import Judge, Subject, argument_parser
from engines import ENGINES, ONNX_RUNTIME, OPENVINO, OURS, Run, openvino_has_bf16, openvino_session
from timing import Job, burst, in_turn, speedups

OPENVINO_AS_IT_COMES = f"{OPENVINO} as it comes"
STARTS = ENGINES | {OPENVINO_AS_IT_COMES: partial(openvino_session, precision=None)}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Entrant:
    engine: str
    file: Path
    form: str

    def start(self, threads: int) -> Run:
        return STARTS[self.engine](self.file, threads)


def subjects(folder: Path, cases: list[Path]) -> dict[str, Subject]:
    def encoder(name: str, repository: str, tokens: int, batch: int = 1) -> Subject:
        load = partial(workloads.encoder, repository, folder, tokens, batch)
        return Subject(f"race.{name}.{batch}x{tokens}", cache(load), folder, "bert")

    def classifier(name: str, repository: str, architecture: str | None = None) -> Subject:
        load = partial(workloads.classifier, repository, folder, 32, 16, shortest_side=160)
        return Subject(f"race.{name}", cache(load), folder, architecture)

    def given(case: Path) -> Subject:
        summary = json.loads(narrowcast.Model.load(case / "model.onnx").summary_json())
        kind = "bert" if summary["inputs"][0]["type"] == "int64" else "vit"
        architecture = kind if summary["operators"].get("Softmax", 0) > 2 else None
        load = cache(partial(workloads.in_folder, case))
        return Subject(f"race.{case.name}", load, folder, architecture)

    return {
        "MiniLM, 128 tokens": encoder("MiniLM", MINILM, 128),
        "MiniLM, 512 tokens": encoder("MiniLM", MINILM, 512),
        "BERT-base, 128 tokens": encoder("BERT", "google-bert/bert-base-uncased", 128),
        "ViT-base": classifier("ViT", "google/vit-base-patch16-224", "vit"),
        "ResNet-50": classifier("ResNet-50", "microsoft/resnet-50"),
        "MiniLM, 16 tokens": encoder("MiniLM", MINILM, 16),
        "MiniLM, 16 rows of 32 tokens": encoder("MiniLM", MINILM, 32, 16),
    } | {case.name: given(case) for case in cases}


def peers(subject: Subject) -> list[Entrant]:
    model = subject.load().model
    entrants = [Entrant(ONNX_RUNTIME, file, "fp32") for file in subject.for_onnxruntime()]
    entrants += [Entrant(ONNX_RUNTIME, file, "int8") for file in subject.int8_for_onnxruntime()]
    if subject.architecture:
        entrants += [Entrant(ONNX_RUNTIME, subject.blocks_for_onnxruntime(8), "int8")]
    for engine in (OPENVINO, OPENVINO_AS_IT_COMES) if openvino_has_bf16() else (OPENVINO,):
        entrants += [
            Entrant(engine, model, "fp32"),
            Entrant(engine, subject.int8_for_openvino(), "int8"),
        ]
    return entrants


def race(
    name: str, subject: Subject, budgets: list[float], threads: list[int], rounds: int
) -> list[float]:
    """Prints a row for each budget, and returns the ratios: the geometric means over `threads`."""
    workload, ratios = subject.load(), []
    judge, timed = Judge(workload), replace(workload, timed=workload.timed[:1])
    errors = {entrant: judge.error(entrant.start(0)) for entrant in peers(subject)}

    def job(entrant: Entrant, count: int) -> Job:
        return partial(timed.job, entrant.start(count))

    @cache
    def trial(count: int, entrant: Entrant) -> float:
        return burst(job(entrant, count))

    for budget in budgets:
        ours = Entrant(OURS, subject.converted(f"auto{budget}", budget=budget), "auto")
        error = judge.error(ours.start(0))
        allowed = [entrant for entrant in errors if errors[entrant] <= budget]
        cells, speeds = [], []
        for count in threads:
            # One burst is noisy, so the two that seem fastest both go on.
            finalists = sorted(allowed, key=partial(trial, count))[:2]
            mine, *theirs = in_turn([job(each, count) for each in (ours, *finalists)], rounds)
            best, times = min(
                zip(finalists, theirs, strict=True), key=lambda pair: statistics.median(pair[1])
            )
            speeds.append(speedups(mine, times)[1])
            own, other = (1e3 * statistics.median(series) for series in (mine, times))
            cells.append(f"{own:.3g} against {other:.3g} ({best.engine}, {best.form})")
        ratios.append(statistics.geometric_mean(speeds) if error <= budget else float("nan"))
        closest = min(value for entrant, value in errors.items() if entrant.form == "int8")
        cells = [
            name,
            f"{budget:.0%}",
            f"{error:.2%}",
            f"{closest:.1%}",
            *cells,
            f"**{ratios[-1]:.2f}**",
        ]
        print("|", " | ".join(cells), "|", flush=True)
    return ratios


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--budgets", type=float, nargs="+", default=[0.01, 0.05])
    args = parser.parse_args()
    print("Instruction set:", narrowcast.instruction_sets()[0], end="\n\n")
    times = [f"ms on {count} thread{'s' * (count > 1)}" for count in args.threads]
    columns = ["Workload", "Budget", "Our error", "The peers' least in int8", *times, "Ratio"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    ratios = [
        race(name, subject, args.budgets, args.threads, args.rounds)
        for name, subject in subjects(args.folder, args.cases).items()
        if re.search(args.rows, name)
    ]
    for budget, column in zip(args.budgets, zip(*ratios, strict=True), strict=True):
        print(f"Geometric mean at {budget:.0%}: {statistics.geometric_mean(column):.2f}")


if __name__ == "__main__":
    main()
