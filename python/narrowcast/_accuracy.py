"""Narrowing a model, measuring what that cost, and saying why.

`samples` is a path, dicts of arrays keyed by input name, a CalibrationDataReader or a Ray Dataset.
A `budget` is 0.01 or "1%". A `metric` function gets one sample's outputs and the reference's, by
name, and returns an error of zero or more. `carry` maps an output to the input that it becomes for
the next sample, and `fixed` gives an input one value throughout. An `engine`, which is
experimental, is measured and timed in place of fast mode.

For `convert` and `verify`, a model may be a language model's folder. Its samples are then a text
file, texts, or lists of token ids, and the default metric is "kl" in place of "l2".
"""

import os
import pathlib
import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Literal, TypeVar, cast

from narrowcast import _core
from narrowcast._arguments import (
    Dataset,
    Metric,
    ModelSource,
    SampleSource,
    to_judging,
    to_model,
    to_samples,
)
from narrowcast._engine import Engine, on_tensors
from narrowcast._language import Texts, is_folder, to_language_judging, to_texts
from narrowcast._parcel import Parcel
from narrowcast._ray import Shards
from narrowcast._results import Conversion, Explanation, Verdict

Format = Literal["fp16", "bf16", "int16", "int8", "fp8", "int4"]
_SEARCH_SAMPLES_OF_A_DATASET = 512
_Result = TypeVar("_Result", Conversion, Verdict, Explanation)


def _warned(result: _Result) -> _Result:
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=3)
    return result


def _shards(
    dataset: Dataset,
    model: _core.Model,
    carry: object,
    fixed: Mapping[str, float] | None,
    threads: int,
) -> Shards:
    if carry:
        raise _core.Error("a stream cannot be shared out, as each of its samples follows the last")
    return Shards(dataset, model, dict(fixed or {}), threads)


def convert(
    model: ModelSource,
    samples: SampleSource | Dataset | Texts,
    *,
    to: Format | Literal["auto"] = "auto",
    budget: float | str | None = None,
    goal: Literal["speed", "size"] = "speed",
    weights_only: bool = False,
    keep: str | Iterable[str] = (),
    search_samples: int | None = None,
    measure_trade_offs: bool = False,
    metric: Metric | None = None,
    carry: Mapping[str, str] | None = None,
    fixed: Mapping[str, float] | None = None,
    threads: int = 0,
    engine: Engine | None = None,
) -> Conversion:
    """Narrow as much of `model` as `budget` allows, but no node that matches `keep`.

    Samples beyond `search_samples` only calibrate. The default is all, or 512 of a Ray Dataset.
    `measure_trade_offs` runs and times a few more plans, for the result's `trade_offs`.
    """
    if search_samples is not None and search_samples < 1:
        raise _core.Error(f"search_samples must be at least 1, not {search_samples}")
    patterns = [keep] if isinstance(keep, str) else list(keep)
    if is_folder(model):
        unused = {"search_samples": search_samples, "measure_trade_offs": measure_trade_offs}
        judging = to_language_judging(
            budget, metric, threads, carry=carry, fixed=fixed, engine=engine, **unused
        )
        language = model, to_texts(model, samples), to, goal, weights_only, patterns
        return _warned(Conversion(_core.convert_language_model(*language, judging)))
    samples = cast("SampleSource | Dataset", samples)
    loaded = to_model(model)
    judging = to_judging(loaded, budget, metric or "l2", threads)
    if engine is not None:
        judging.use_engine(on_tensors(engine))
    if isinstance(samples, Dataset):
        shards = _shards(samples, loaded, carry, fixed, threads)
        data, more = shards.split(search_samples or _SEARCH_SAMPLES_OF_A_DATASET)
    else:
        data, more = to_samples(samples, loaded, carry, fixed), None
    request = to, goal, weights_only, patterns, search_samples or 0, measure_trade_offs
    result = Conversion(_core.convert(loaded, data, *request, judging, more))
    return _warned(result)


def verify(
    model: ModelSource,
    narrowed: ModelSource | None = None,
    samples: SampleSource | Dataset | Texts | None = None,
    *,
    budget: float | str | None = None,
    metric: Metric | None = None,
    carry: Mapping[str, str] | None = None,
    fixed: Mapping[str, float] | None = None,
    threads: int = 0,
    engine: Engine | None = None,
) -> Verdict:
    """Judge `narrowed`, or else `model` itself, against `model`'s FP64 reference."""
    if is_folder(model):
        judging = to_language_judging(
            budget, metric, threads, carry=carry, fixed=fixed, engine=engine
        )
        folder = model if narrowed is None else narrowed
        if not isinstance(folder, str | os.PathLike):
            raise _core.Error("a language model is verified as a folder; save the result first")
        texts = to_texts(model, samples)
        return _warned(Verdict(_core.verify_language_model(model, folder, texts, judging)))
    samples, metric = cast("SampleSource | Dataset | None", samples), metric or "l2"
    first = Parcel(model)
    second = first if narrowed is None else Parcel(narrowed)
    original = first.load()
    candidate = original if narrowed is None else second.load()
    judging = to_judging(original, budget, metric, threads)
    if engine is not None:
        if isinstance(samples, Dataset):
            raise _core.Error("an engine runs in this process, and cannot verify on a cluster")
        judging.use_engine(on_tensors(engine))
    if isinstance(samples, Dataset):
        tally = _shards(samples, original, carry, fixed, threads).tally(first, second, metric)
        return _warned(Verdict(tally.verdict(original, candidate, judging)))
    data = to_samples(samples, original, carry, fixed)
    return _warned(Verdict(_core.verify(original, candidate, data, judging)))


def explain(
    model: ModelSource,
    narrowed: ModelSource | None = None,
    samples: SampleSource | Dataset | None = None,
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
    if isinstance(samples, Dataset):
        data, _ = _shards(samples, original, carry, fixed, threads).split(sys.maxsize)
    else:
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
    return _warned(Explanation(_core.explain(original, subject, data, judging), title))
