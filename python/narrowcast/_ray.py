"""Measuring on a Ray Dataset, each of whose rows is a sample. Ray schedules and retries shards."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from narrowcast import _core
from narrowcast._arguments import Feeds, Metric, input_names, port_names, to_judging, to_sample
from narrowcast._parcel import Parcel

# A shard compiles its models, which these many samples make up for.
_SHARD_ROWS = 64
# Submitted tasks for each that can run: enough to keep workers busy and an autoscaler growing.
_BACKLOG = 2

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


def _samples(
    rows: Rows, model: _core.Model, inputs: list[str], fixed: dict[str, float]
) -> _core.Samples:
    is_unnamed = all(list(row) == ["data"] for row in rows.values())
    if is_unnamed and len(port_names(model, "inputs")) == 1:
        rows = {number: {inputs[0]: row["data"]} for number, row in rows.items()}  # from_numpy's.
    samples = [to_sample(row, inputs) for row in rows.values()]
    return _core.Samples.of(samples, model, _core.Feeding({}, fixed), list(rows))


def _gather_shard(
    block: Block,
    first: int,
    numbers: list[int],
    parcels: list[Parcel],
    gather: Gather,
    inputs: list[str],
    fixed: dict[str, float],
) -> bytes | _core.Error:
    try:
        models = [parcel.load() for parcel in parcels]
        samples = _samples(_rows(block, first, numbers), models[0], inputs, fixed)
        return gather(models, samples).to_bytes()
    except _core.Error as error:
        return error  # Raised, it would be buried in Ray's own.


def _blocks_in_order(dataset: Any) -> list[Any]:
    options = dataset.context.execution_options  # The caller's own, which derived datasets share.
    before, options.preserve_order = options.preserve_order, True
    try:
        return list(dataset.repartition(target_num_rows_per_block=_SHARD_ROWS).to_numpy_refs())
    finally:
        options.preserve_order = before


def _threads_for_a_task(wanted: int) -> int:
    """A task that asks for more than any node has would wait for ever."""
    import ray

    largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    return min(wanted, int(largest) or wanted) or 1


def _starmap(function: Callable[..., Any], calls: Iterable[Any], threads: int = 1) -> Iterator[Any]:
    """Runs each call as a task, and yields the results in order.

    Few tasks are submitted ahead, so after an error or Ctrl-C the rest can be left to finish.
    `ray.cancel` would abort this process if it met a task that was finishing (Ray 2.61).
    """
    import ray

    task = ray.remote(num_cpus=threads)(function)
    pending: deque[Any] = deque()
    for call in calls:
        # The cluster may grow or shrink meanwhile.
        while len(pending) >= _BACKLOG * max(1, ray.cluster_resources().get("CPU", 0) // threads):
            yield ray.get(pending.popleft())
        pending.append(task.remote(*call))
    yield from map(ray.get, pending)


class Shards:
    """The rows of a dataset, kept in order by Ray, so that each pass sees the same."""

    def __init__(
        self, dataset: Any, model: _core.Model, fixed: dict[str, float], threads: int
    ) -> None:
        self._blocks = _blocks_in_order(dataset)
        lengths = _starmap(_length, zip(self._blocks))
        self._starts = list(itertools.accumulate(lengths, initial=0))
        if self._starts[-1] == 0:
            raise _core.Error("there are no samples")
        self._model, self._inputs = model, input_names(model)
        self._fixed = fixed
        self._threads = _threads_for_a_task(threads)

    def tally(self, original: Parcel, narrowed: Parcel, metric: Metric) -> _core.Tally:
        threads = self._threads

        def gather(models: list[_core.Model], samples: _core.Samples) -> _core.Tally:
            judging = to_judging(models[0], None, metric, threads)
            return _core.Tally.of(models[0], models[1], samples, judging)

        parts = self._gather(lambda _: True, [original, narrowed], gather)
        return functools.reduce(_core.Tally.merged, map(_core.Tally.from_bytes, parts))

    def split(
        self, count: int
    ) -> tuple[_core.Samples, Callable[[_core.Model, Sequence[int]], _core.Ranges] | None]:
        """Brings here the samples that `Samples::split` would pick. The others give ranges."""
        total, threads = self._starts[-1], self._threads

        def is_picked(number: int) -> bool:
            return _core.Samples.is_picked(number, count, total)

        def ranges(repaired: _core.Model, skipped: Sequence[int]) -> _core.Ranges:
            def gather(models: list[_core.Model], samples: _core.Samples) -> _core.Ranges:
                judging = _core.Judging(None, "l2", threads)
                return _core.Ranges.of(models[0], samples, skipped, judging)

            parts = self._gather(lambda number: not is_picked(number), [Parcel(repaired)], gather)
            return functools.reduce(_core.Ranges.merged, map(_core.Ranges.from_bytes, parts))

        picked = _starmap(_rows, self._parts(is_picked))
        rows = {number: row for part in picked for number, row in part.items()}
        samples = _samples(rows, self._model, self._inputs, self._fixed)
        return samples, ranges if count < total else None

    def _parts(self, wanted: Callable[[int], bool]) -> Iterator[tuple[Any, int, list[int]]]:
        for block, (first, end) in zip(self._blocks, itertools.pairwise(self._starts), strict=True):
            if numbers := list(filter(wanted, range(first, end))):
                yield block, first, numbers

    def _gather(
        self, wanted: Callable[[int], bool], models: list[Parcel], gather: Gather
    ) -> Iterator[bytes]:
        import ray

        shared = ray.put(models), ray.put(gather), self._inputs, self._fixed
        calls = (part + shared for part in self._parts(wanted))
        for result in _starmap(_gather_shard, calls, self._threads):
            if isinstance(result, _core.Error):
                raise result
            yield result
