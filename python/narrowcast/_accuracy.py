"""Narrowing a model, measuring what that cost, and saying why.

`samples` is a path, dicts of arrays keyed by input name, a CalibrationDataReader or a Ray Dataset.
A `budget` is 0.01 or "1%". A `metric` function gets one sample's outputs and the reference's, by
name, and returns an error of zero or more. `carry` maps an output to the input that it becomes for
the next sample, and `fixed` gives an input one value throughout. An `engine`, which is
experimental, is one more in which the budget must hold. `isa` is one of `instruction_sets()`.

A model may be a Hugging Face id or a folder of that layout, which Optimum exports for `task`. Its
samples may then be texts, a text file, or a folder of pictures or sound.

For `convert` and `verify`, a model may be a language model's folder. Its samples are then a text
file, texts, or lists of token ids, and the default metric is "kl" in place of "l2".
"""

import contextlib
import os
import pathlib
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, TypeVar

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
from narrowcast._engine import CoreEngine, Engine, on_tensors
from narrowcast._exports import Exported, exported
from narrowcast._language import Texts, is_folder, to_language_judging, to_texts
from narrowcast._parcel import Parcel
from narrowcast._ray import Shards
from narrowcast._results import Conversion, Explanation, Verdict
from narrowcast._targets import engines_for

Format = Literal["fp16", "bf16", "int16", "int8", "fp8", "int4"]
Target = Literal["narrowcast", "onnxruntime", "openvino", "tensorrt", "qnn", "tosa", "c"]
_SEARCH_SAMPLES_OF_A_DATASET = 512
_Result = TypeVar("_Result", Conversion, Verdict, Explanation)


def _warned(result: _Result, source: Exported) -> _Result:
    result.warnings[:0] = source.warnings
    if isinstance(result, Conversion | Explanation):
        result._result.sources = [*result._result.sources, *source.files]
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=3)
    return result


@contextlib.contextmanager
def _using(isa: str | None) -> Iterator[None]:
    with (
        contextlib.nullcontext()
        if isa is None
        else contextlib.closing(_core.InstructionSetScope(isa))
    ):
        yield


def _engines(target: str, engine: Engine | None, threads: int) -> list[CoreEngine]:
    if engine is None:
        return engines_for(target, threads)
    return [on_tensors("the given engine", lambda model: engine(model.to_bytes()))]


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
    target: Target = "narrowcast",
    budget: float | str | None = None,
    memory: int | None = None,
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
    isa: str | None = None,
    task: str | None = None,
) -> Conversion:
    """Narrow as much of `model` as `budget` allows, but no node that matches `keep`.

    Samples beyond `search_samples` only calibrate. The default is all, or 512 of a Ray Dataset.
    `measure_trade_offs` runs and times a few more plans, for the result's `trade_offs`.
    `memory` is the most bytes that the arena of the target "c" may have.
    """
    if search_samples is not None and search_samples < 1:
        raise _core.Error(f"search_samples must be at least 1, not {search_samples}")
    patterns = [keep] if isinstance(keep, str) else list(keep)
    limits = search_samples or 0, measure_trade_offs
    request = _core.Request(to, goal, weights_only, patterns, *limits, target, memory)
    engines = _engines(target if request.needs_engine else "narrowcast", engine, threads)
    with _using(isa), exported(model, samples, task, target) as source:
        if is_folder(source.model):
            unused = {"search_samples": search_samples, "measure_trade_offs": measure_trade_offs}
            judging = to_language_judging(
                budget,
                metric,
                threads,
                carry=carry,
                fixed=fixed,
                engine=engine,
                memory=memory,
                **unused,
            )
            texts = to_texts(source.model, source.samples)
            result = _core.convert_language_model(source.model, texts, request, judging)
            return _warned(Conversion(result), source)
        loaded = to_model(source.model)
        judging = to_judging(loaded, budget, metric or "l2", threads)
        judging.use_engines(engines)
        if isinstance(source.samples, Dataset):
            shards = _shards(source.samples, loaded, carry, fixed, threads)
            data, more = shards.split(search_samples or _SEARCH_SAMPLES_OF_A_DATASET)
        else:
            data, more = to_samples(source.samples, loaded, carry, fixed), None
        return _warned(Conversion(_core.convert(loaded, data, request, judging, more)), source)


def verify(
    model: ModelSource,
    narrowed: ModelSource | None = None,
    samples: SampleSource | Dataset | Texts | None = None,
    *,
    target: Target = "narrowcast",
    budget: float | str | None = None,
    metric: Metric | None = None,
    carry: Mapping[str, str] | None = None,
    fixed: Mapping[str, float] | None = None,
    threads: int = 0,
    engine: Engine | None = None,
    isa: str | None = None,
    task: str | None = None,
) -> Verdict:
    """Judge `narrowed`, or else `model` itself, against `model`'s FP64 reference."""
    engines = _engines(target, engine, threads)
    with _using(isa), exported(model, samples, task, target, narrowed) as source:
        if is_folder(source.model):
            judging = to_language_judging(
                budget, metric, threads, carry=carry, fixed=fixed, engine=engines
            )
            folder = source.model if narrowed is None else narrowed
            if not isinstance(folder, str | os.PathLike):
                raise _core.Error("a language model is verified as a folder; save the result first")
            texts = to_texts(source.model, source.samples)
            verdict = _core.verify_language_model(source.model, folder, texts, judging)
            return _warned(Verdict(verdict), source)
        first = Parcel(source.model)
        second = first if narrowed is None else Parcel(narrowed)
        original = first.load()
        candidate = original if narrowed is None else second.load()
        judging = to_judging(original, budget, metric or "l2", threads)
        judging.use_engines(engines)
        if not isinstance(source.samples, Dataset):
            data = to_samples(source.samples, original, carry, fixed)
            return _warned(Verdict(_core.verify(original, candidate, data, judging)), source)
        if engines or isa:
            raise _core.Error(
                "an engine or an isa is of this process, and cannot verify on a cluster"
            )
        shards = _shards(source.samples, original, carry, fixed, threads)
        tally = shards.tally(first, second, metric or "l2")
        return _warned(Verdict(tally.verdict(original, candidate, judging)), source)


def explain(
    model: ModelSource,
    narrowed: ModelSource | None = None,
    samples: SampleSource | Dataset | Texts | None = None,
    *,
    as_format: Format | None = None,
    budget: float | str | None = None,
    metric: Metric = "l2",
    carry: Mapping[str, str] | None = None,
    fixed: Mapping[str, float] | None = None,
    threads: int = 0,
    task: str | None = None,
) -> Explanation:
    """Say where the error of `narrowed` comes from, or that of a plain `as_format` copy."""
    subject: _core.Model | _core.Conversion | str
    if narrowed is None and as_format is not None:
        subject = as_format
    elif narrowed is not None and as_format is None:
        subject = narrowed._result if isinstance(narrowed, Conversion) else to_model(narrowed)
    else:
        raise _core.Error("give either a narrowed model or as_format")
    title = pathlib.Path(model).name if isinstance(model, str | os.PathLike) else "model"
    with exported(model, samples, task, narrowed=narrowed) as source:
        original = to_model(source.model)
        if isinstance(source.samples, Dataset):
            data, _ = _shards(source.samples, original, carry, fixed, threads).split(sys.maxsize)
        else:
            data = to_samples(source.samples, original, carry, fixed)
        judging = to_judging(original, budget, metric, threads)
        return _warned(Explanation(_core.explain(original, subject, data, judging), title), source)
