"""Turns what callers pass into the library's types, and tensors back into arrays."""

import functools
import importlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from narrowcast import _core


@runtime_checkable
class ModelProto(Protocol):
    """What is needed of an `onnx.ModelProto`, without importing `onnx`."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


@runtime_checkable
class Narrowed(Protocol):
    """What `convert` returns."""

    within_budget: bool

    @property
    def model(self) -> _core.Model: ...


@runtime_checkable
class CalibrationDataReader(Protocol):
    """ONNX Runtime's, which ends with None."""

    def get_next(self) -> Mapping[str, ArrayLike] | None: ...


@runtime_checkable
class Dataset(Protocol):
    """A Ray Dataset."""

    def to_numpy_refs(self) -> list[Any]: ...


Path = str | os.PathLike[str]
ModelSource = Path | bytes | ModelProto | _core.Model | Narrowed
Feeds = Mapping[str, ArrayLike]
SampleSource = Path | Feeds | Iterable[Feeds] | CalibrationDataReader
Outputs = dict[str, NDArray[Any]]
Metric = Literal["l2", "top1", "cosine", "kl", "spectrum"] | Callable[[Outputs, Outputs], float]


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy takes longer over this than a small model takes to run."""
    return dtype.name


def to_tensor(name: str, value: ArrayLike) -> _core.Tensor:
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        try:
            return _core.Tensor.from_dlpack(value)
        except _core.Error as error:
            raise _core.Error(f"input {name!r}: {error}") from None
    array = np.asarray(value, order="C")
    if array.dtype.kind in "OSUcmM":
        raise _core.Error(f"input {name!r} is {array.dtype}; expected an array of real numbers")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    return _core.Tensor.borrow(array.reshape(-1).view(np.uint8), _name_of(array.dtype), array.shape)


def numpy_type(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        importlib.import_module("ml_dtypes")  # It teaches NumPy the name.
    return np.dtype(name)


def to_array(tensor: _core.Tensor) -> NDArray[Any]:
    return tensor.bytes().view(numpy_type(tensor.dtype)).reshape(tensor.shape)


def plain_source(source: ModelSource) -> Path | bytes | _core.Model:
    if isinstance(source, _core.Model | bytes | str | os.PathLike):
        return source
    if isinstance(source, ModelProto):
        return source.SerializeToString()
    if isinstance(source, Narrowed):
        return source.model
    raise TypeError(
        "a model is a path, bytes, a Model, a Conversion or an onnx.ModelProto, not"
        f" {type(source).__name__}; pass samples by keyword, as samples="
    )


def to_model(source: ModelSource) -> _core.Model:
    plain = plain_source(source)
    if isinstance(plain, _core.Model):
        return plain
    return _core.Model.from_bytes(plain) if isinstance(plain, bytes) else _core.Model.load(plain)


def port_names(model: _core.Model, side: str) -> list[str]:
    return [port["name"] for port in json.loads(model.summary_json())[side]]


def input_names(model: _core.Model) -> list[str]:
    """With those that have a default."""
    return port_names(model, "inputs") + port_names(model, "overridable")


def to_sample(feeds: Feeds, inputs: list[str]) -> dict[str, _core.Tensor]:
    if not isinstance(feeds, Mapping):
        raise TypeError(f"a sample is a dict of arrays by input name, not {type(feeds).__name__}")
    # Copied, as a generator may fill the same arrays again for its next sample. Other keys may hold
    # anything, and stay only for messages.
    return {
        str(name): to_tensor(name, feeds[name] if name in inputs else 0).clone() for name in feeds
    }


def one_by_one(
    source: Feeds | Iterable[Feeds], names: list[str]
) -> Callable[[], dict[str, _core.Tensor] | None]:
    """Each call gives the next sample, or None after the last."""
    each = [source] if isinstance(source, Mapping) else source
    samples = (to_sample(feeds, names) for feeds in each)
    return lambda: next(samples, None)


def to_samples(
    source: SampleSource | None,
    model: _core.Model,
    carry: Mapping[str, str] | None,
    fixed: Mapping[str, float] | None,
) -> _core.Samples:
    if source is None:
        raise _core.Error("real inputs are needed: pass them by keyword, as samples=")
    feeding = _core.Feeding(dict(carry or {}), dict(fixed or {}))
    if isinstance(source, str | os.PathLike):
        return _core.Samples.open(source, model, feeding)
    if isinstance(source, CalibrationDataReader):
        source = iter(source.get_next, None)
    return _core.Samples.read_once(one_by_one(source, input_names(model)), model, feeding)


def to_judging(
    model: _core.Model, budget: float | str | None, metric: Metric, threads: int
) -> _core.Judging:
    return judging_of_outputs(lambda: port_names(model, "outputs"), budget, metric, threads)


def judging_of_outputs(
    outputs: Callable[[], list[str]], budget: float | str | None, metric: Metric, threads: int
) -> _core.Judging:
    limit = None if budget is None else _core.parse_budget(str(budget))
    if isinstance(metric, str):
        return _core.Judging(limit, metric, threads)
    names = outputs()

    def named(tensors: Sequence[_core.Tensor]) -> Outputs:
        return {name: to_array(t).copy() for name, t in zip(names, tensors, strict=True)}

    return _core.Judging(limit, lambda got, right: float(metric(named(got), named(right))), threads)
