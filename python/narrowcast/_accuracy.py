"""Narrowing a model, measuring what that cost, and saying why.

`samples` is a path, or dicts of arrays keyed by input name. A `budget` is 0.01 or "1%". A `metric`
function gets one sample's outputs and the reference's, by name, and returns an error of zero or
more. `carry` maps an output to the input that it becomes for the next sample, and `fixed` gives an
input one value throughout.
"""

import os
import pathlib
import warnings
from collections.abc import Iterable, Mapping
from typing import Literal

from narrowcast import _core
from narrowcast._arguments import (
    Metric,
    ModelSource,
    SampleSource,
    to_judging,
    to_model,
    to_samples,
)
from narrowcast._results import Conversion, Explanation, Verdict

Format = Literal["fp16", "bf16", "int8", "fp8", "int4"]


def convert(
    model: ModelSource,
    samples: SampleSource,
    *,
    to: Format | Literal["auto"] = "auto",
    budget: float | str | None = None,
    goal: Literal["speed", "size"] = "speed",
    weights_only: bool = False,
    keep: str | Iterable[str] = (),
    metric: Metric = "l2",
    carry: Mapping[str, str] | None = None,
    fixed: Mapping[str, float] | None = None,
    threads: int = 0,
) -> Conversion:
    """Narrow as much of `model` as `budget` allows, but no node that matches `keep`."""
    loaded = to_model(model)
    data = to_samples(samples, loaded, carry, fixed)
    patterns = [keep] if isinstance(keep, str) else list(keep)
    judging = to_judging(loaded, budget, metric, threads)
    result = Conversion(_core.convert(loaded, data, to, goal, weights_only, patterns, judging))
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=2)
    return result


def verify(
    model: ModelSource,
    narrowed: ModelSource | None = None,
    samples: SampleSource | None = None,
    *,
    budget: float | str | None = None,
    metric: Metric = "l2",
    carry: Mapping[str, str] | None = None,
    fixed: Mapping[str, float] | None = None,
    threads: int = 0,
) -> Verdict:
    """Judge `narrowed`, or else `model` itself, against `model`'s FP64 reference."""
    original = to_model(model)
    data = to_samples(samples, original, carry, fixed)
    candidate = original if narrowed is None else to_model(narrowed)
    judging = to_judging(original, budget, metric, threads)
    return Verdict(_core.verify(original, candidate, data, judging))


def explain(
    model: ModelSource,
    narrowed: ModelSource | Conversion | None = None,
    samples: SampleSource | None = None,
    *,
    as_format: Format | None = None,
    budget: float | str | None = None,
    metric: Metric = "l2",
    carry: Mapping[str, str] | None = None,
    fixed: Mapping[str, float] | None = None,
    threads: int = 0,
) -> Explanation:
    """Say where the error of `narrowed` comes from, or that of a plain `as_format` copy."""
    original = to_model(model)
    data = to_samples(samples, original, carry, fixed)
    subject: _core.Model | _core.Conversion | str
    if narrowed is None and as_format is not None:
        subject = as_format
    elif narrowed is not None and as_format is None:
        subject = narrowed._result if isinstance(narrowed, Conversion) else to_model(narrowed)
    else:
        raise _core.Error("give either a narrowed model or as_format")
    judging = to_judging(original, budget, metric, threads)
    title = pathlib.Path(model).name if isinstance(model, str | os.PathLike) else "model"
    return Explanation(_core.explain(original, subject, data, judging), title)
