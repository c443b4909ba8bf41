"""How often does a file that `convert` accepts keep its budget on fresh samples?

Each budget is drawn near the error of the narrowest plan, where the margin decides. The file is
judged in strict mode, in fast mode and in ONNX Runtime. It fails below 99%.
"""

import argparse
import statistics
import sys
import warnings
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import onnxruntime
from budget_trials import KINDS, Feeds, Rng, Trial, single

import narrowcast

FRESH_SAMPLES = 500
FORMATS: tuple[Literal["int16", "int8", "int4", "fp16"], ...] = (
    "int8",
    "int4",
    "int16",
    "int8",
    "fp16",
)


def in_onnxruntime(model: bytes) -> Callable[[Feeds], list[Any]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    return lambda feeds: list(session.run(None, feeds))


def given_samples(trial: Trial, rng: Rng) -> list[Feeds]:
    samples = [trial.draw() for _ in range(trial.samples)]
    if trial.echoes == 1:
        return samples
    return [
        {name: single(rng.normal(values, 1e-3)) for name, values in sample.items()}
        for sample in samples
        for _ in range(trial.echoes)
    ]


def share_of_budget(kind: Callable[[Rng], Trial], seed: int) -> float | None:
    """The error on fresh samples over the budget, or None if nothing was narrowed."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    trial, to = kind(rng), FORMATS[seed % len(FORMATS)]
    model, samples = trial.model, given_samples(trial, rng)
    fresh = [trial.draw() for _ in range(FRESH_SAMPLES)]
    options: dict[str, Any] = trial.options | {"threads": 1}
    narrowest = narrowcast.convert(model, samples, to=to, budget="10000%", **options)
    needed = narrowcast.verify(model, narrowest, fresh, **options).error
    budget = needed * np.exp(rng.uniform(np.log(0.6), np.log(3)))
    budget = min(max(budget, trial.least_budget), 0.5)
    result = narrowcast.convert(model, samples, to=to, budget=budget, **options)
    if not result.within_budget:
        return None
    verdicts = (
        narrowcast.verify(model, result, fresh, engine=engine, **options)
        for engine in (None, in_onnxruntime)
    )
    worst = max(verdicts, key=lambda verdict: verdict.error)
    if worst.error > budget:
        miss = f"{worst.error:.3%} for {budget:.3%}, set by {worst.set_by}"
        print(f"{kind.__name__}, seed {seed}, {to}: {miss}", file=sys.stderr)
    return worst.error / budget


def main() -> int:
    names = [kind.__name__ for kind in KINDS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=200)
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    print("| Kind | Accepted | Kept | Median share of the budget | Largest |\n" + "|---" * 5 + "|")
    everything: list[float] = []
    for name in args.kinds:
        seeds = range(args.first_seed, args.first_seed + args.seeds)
        outcomes = (share_of_budget(KINDS[names.index(name)], seed) for seed in seeds)
        shares = [share for share in outcomes if share is not None]
        everything += shares
        figures = f"{statistics.median(shares):.0%} | {max(shares):.0%}" if shares else " | "
        kept = sum(share <= 1 for share in shares)
        print(f"| {name.replace('_', ' ')} | {len(shares)} | {kept} | {figures} |", flush=True)
    kept = sum(share <= 1 for share in everything)
    print(f"\n{kept} of {len(everything)} budgets were kept: {kept / len(everything):.1%}")
    return int(kept < 0.99 * len(everything))


if __name__ == "__main__":
    sys.exit(main())
