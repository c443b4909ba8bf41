"""In ONNX Runtime and in OpenVINO, race the file of `convert --for` against the engine's own tools.

Every tool narrows a model from the same samples, and is judged on others. An entrant over the
budget is out. OpenVINO runs each file in fp32 and as it comes, and the faster counts.
"""

import re
import statistics
from dataclasses import replace
from functools import partial

from against_budget import OPENVINO_AS_IT_COMES, Entrant, peers, subjects
from contests import Judge, Subject, argument_parser
from engines import ONNX_RUNTIME, OPENVINO, openvino_has_bf16
from timing import Job, burst, in_turn, speedups

SETTINGS = {
    "onnxruntime": [ONNX_RUNTIME],
    "openvino": [OPENVINO, OPENVINO_AS_IT_COMES][: 1 + openvino_has_bf16()],
}


def race(subject: Subject, target: str, budget: float, threads: list[int], rounds: int) -> str:
    workload, engines = subject.load(), SETTINGS[target]
    judge, timed = Judge(workload), replace(workload, timed=workload.timed[:1])
    file = subject.converted(f"{target}{budget}", budget=budget, target=target)
    ours = [Entrant(engine, file, "ours") for engine in engines]
    theirs = [entrant for entrant in peers(subject) if entrant.engine in engines]
    if target == "openvino":
        weights = subject.weights_for_openvino(8)
        theirs += [Entrant(engine, weights, "int8 weights") for engine in engines]
    errors = {entrant: judge.error(entrant.start(0)) for entrant in ours + theirs}

    def job(entrant: Entrant, count: int) -> Job:
        return partial(timed.job, entrant.start(count))

    def fastest(entrants: list[Entrant], count: int) -> Entrant:
        allowed = [entrant for entrant in entrants if errors[entrant] <= budget]
        return min(allowed, key=lambda entrant: burst(job(entrant, count)))

    cells, ratios = [f"{max(errors[entrant] for entrant in ours):.2%}"], []
    for count in threads:
        best = fastest(theirs, count)
        times = in_turn([job(fastest(ours, count), count), job(best, count)], rounds)
        ratios.append(speedups(*times)[1])
        mine, other = (1e3 * statistics.median(series) for series in times)
        form = "bf16" if (best.engine, best.form) == (OPENVINO_AS_IT_COMES, "fp32") else best.form
        cells.append(f"{mine:.3g} against {other:.3g} ({form}, {errors[best]:.1%})")
    return " | ".join([engines[0], *cells, f"**{statistics.geometric_mean(ratios):.2f}**"])


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--budget", type=float, default=0.05)
    parser.add_argument("--targets", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    args = parser.parse_args()
    times = [f"ms on {count} thread{'s' * (count > 1)}" for count in args.threads]
    columns = ["Workload", "Engine", "Our error", *times, "Ratio"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for name, subject in subjects(args.folder, args.cases).items():
        for target in args.targets if re.search(args.rows, name) else ():
            cells = race(subject, target, args.budget, args.threads, args.rounds)
            print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
