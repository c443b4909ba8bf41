"""Another inference engine, such as ONNX Runtime, on which models are measured and timed."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike, NDArray

from narrowcast import _core
from narrowcast._arguments import port_names, to_array, to_tensor

# Takes inputs by name, and returns all outputs in the model's order. To say that the model fails on
# these inputs it raises narrowcast.Error; any other exception ends the job.
Run = Callable[[dict[str, NDArray[Any]]], Sequence[ArrayLike]]
# Loads the bytes of an ONNX file.
Engine = Callable[[bytes], Run]

_CoreRun = Callable[[Sequence[_core.Tensor]], list[_core.Tensor]]
# With its name.
CoreEngine = tuple[str, Callable[[_core.Model], _CoreRun]]


def _read_only(tensor: _core.Tensor) -> NDArray[Any]:
    array = to_array(tensor)
    array.flags.writeable = False
    return array


def on_tensors(name: str, engine: Callable[[_core.Model], Run]) -> CoreEngine:
    def load(model: _core.Model) -> _CoreRun:
        run, names = engine(model), port_names(model, "inputs")

        def run_tensors(inputs: Sequence[_core.Tensor]) -> list[_core.Tensor]:
            results = run(dict(zip(names, map(_read_only, inputs), strict=True)))
            try:
                # Copied, as an engine may fill the same arrays again in its next run.
                return [to_tensor("result", result).clone() for result in results]
            except _core.Error as error:  # The search would take it for a fault of the model.
                raise TypeError("an engine must return a list of arrays of numbers") from error

        return run_tensors

    return name, load
