"""Measuring on a Ray Dataset, each of whose rows is a sample. Ray schedules and retries shards."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from narrowcast import _core
from narrowcast._arguments import Feeds, Metric, port_names, to_judging, to_sample
from narrowcast._parcel import Parcel

# A shard compiles its models, which these many samples make up for.
_SHARD_ROWS = 64

# A column for each input.
Block = dict[str, Any]
# By their numbers in the dataset.
Rows = dict[int, Feeds]
Gather = Callable[[list[_core.Model], _core.Samples], _core.Tally | _core.Ranges]


def _length(block: Block) -> int:
    return max(map(len, block.values()), default=0)


def _dense(value: Any) -> Any:
    """Arrow's nested lists arrive as arrays of arrays."""
    is_nested = isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0
    if not is_nested or len({np.shape(item) for item in value}) != 1:
        return value
    return np.stack([_dense(item) for item in value])


def _rows(block: Block, first: int, numbers: list[int]) -> Rows:
    return {n: {name: _dense(column[n - first]) for name, column in block.items()} for n in numbers}


def _samples(rows: Rows, model: _core.Model, fixed: dict[str, float]) -> _core.Samples:
    inputs = port_names(model, "inputs")
    if len(inputs) == 1 and all(list(row) == ["data"] for row in rows.values()):
        rows = {number: {inputs[0]: row["data"]} for number, row in rows.items()}  # from_numpy's.
    samples = [to_sample(row, inputs) for row in rows.values()]
    return _core.Samples.of(samples, model, _core.Feeding({}, fixed), list(rows))


def _gather_shard(
    block: Block,
    first: int,
    numbers: list[int],
    parcels: list[Parcel],
    gather: Gather,
    fixed: dict[str, float],
) -> bytes | _core.Error:
    try:
        models = [parcel.load() for parcel in parcels]
        return gather(models, _samples(_rows(block, first, numbers), models[0], fixed)).to_bytes()
    except _core.Error as error:
        return error  # Raised, it would be buried in Ray's own.


class Shards:
    """The rows of a dataset, kept in order by Ray, so that each pass sees the same."""

    def __init__(self, dataset: Any, fixed: dict[str, float], threads: int) -> None:
        import ray

        shards = copy.deepcopy(dataset).repartition(target_num_rows_per_block=_SHARD_ROWS)
        shards.context.execution_options.preserve_order = True
        self._blocks = shards.to_numpy_refs()
        lengths = ray.get(list(map(ray.remote(_length).remote, self._blocks)))
        self._starts = list(itertools.accumulate(lengths, initial=0))
        if self._starts[-1] == 0:
            raise _core.Error("there are no samples")
        self._fixed = fixed
        self._threads = threads or 1

    def tally(self, original: Parcel, narrowed: Parcel, metric: Metric) -> _core.Tally:
        threads = self._threads

        def gather(models: list[_core.Model], samples: _core.Samples) -> _core.Tally:
            judging = to_judging(models[0], None, metric, threads)
            return _core.Tally.of(models[0], models[1], samples, judging)

        parts = self._gather(lambda _: True, [original, narrowed], gather)
        return functools.reduce(_core.Tally.merged, map(_core.Tally.from_bytes, parts))

    def split(
        self, count: int, model: _core.Model
    ) -> tuple[_core.Samples, Callable[[_core.Model, list[int]], _core.Ranges] | None]:
        """Brings here the samples that `Samples::split` would pick. The others give ranges."""
        import ray

        total, threads = self._starts[-1], self._threads

        def is_picked(number: int) -> bool:
            return number * count % total < count

        def ranges(repaired: _core.Model, skipped: list[int]) -> _core.Ranges:
            def gather(models: list[_core.Model], samples: _core.Samples) -> _core.Ranges:
                judging = _core.Judging(None, "l2", threads)
                return _core.Ranges.of(models[0], samples, skipped, judging)

            parts = self._gather(lambda number: not is_picked(number), [Parcel(repaired)], gather)
            return functools.reduce(_core.Ranges.merged, map(_core.Ranges.from_bytes, parts))

        picked = ray.get(list(itertools.starmap(ray.remote(_rows).remote, self._parts(is_picked))))
        rows = {number: row for part in picked for number, row in part.items()}
        return _samples(rows, model, self._fixed), ranges if count < total else None

    def _parts(self, wanted: Callable[[int], bool]) -> Iterator[tuple[Any, int, list[int]]]:
        for block, (first, end) in zip(self._blocks, itertools.pairwise(self._starts), strict=True):
            if numbers := list(filter(wanted, range(first, end))):
                yield block, first, numbers

    def _gather(
        self, wanted: Callable[[int], bool], models: list[Parcel], gather: Gather
    ) -> Iterator[bytes]:
        import ray

        shared = ray.put(models), ray.put(gather), self._fixed
        task = ray.remote(num_cpus=self._threads)(_gather_shard)
        pending = [task.remote(*part, *shared) for part in self._parts(wanted)]
        try:
            for result in map(ray.get, pending):
                if isinstance(result, _core.Error):
                    raise result
                yield result
        except BaseException:
            for shard in pending:
                ray.cancel(shard)
            raise
