"""Turns what callers pass into the library's types, and tensors back into arrays."""

import importlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from narrowcast import _core

Path = str | os.PathLike[str]
ModelSource = Path | bytes
Feeds = Mapping[str, ArrayLike]
SampleSource = Path | Feeds | Iterable[Feeds]


def to_tensor(name: str, value: ArrayLike) -> _core.Tensor:
    array = np.asarray(value, order="C")
    if array.dtype.kind in "OSUcmM":
        raise _core.Error(f"input {name!r} is {array.dtype}; expected an array of real numbers")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    return _core.Tensor.borrow(array.reshape(-1).view(np.uint8), array.dtype.name, array.shape)


def to_array(tensor: _core.Tensor) -> NDArray[Any]:
    if tensor.dtype == "bfloat16":
        importlib.import_module("ml_dtypes")  # It teaches NumPy the name.
    return tensor.bytes().view(tensor.dtype).reshape(tensor.shape)


def to_model(source: ModelSource) -> _core.Model:
    return _core.Model.from_bytes(source) if isinstance(source, bytes) else _core.Model.load(source)


def to_samples(source: SampleSource, model: _core.Model) -> _core.Samples:
    if isinstance(source, str | os.PathLike):
        return _core.Samples.open(source, model)
    # Copied, as a generator may fill the same arrays again for its next sample.
    samples = [
        {name: to_tensor(name, np.array(value)) for name, value in feeds.items()}
        for feeds in ([source] if isinstance(source, Mapping) else source)
    ]
    return _core.Samples.of(samples, model)


def to_budget(budget: float | str | None) -> float | None:
    return None if budget is None else _core.parse_budget(str(budget))
