"""Running a model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from narrowcast import _core
from narrowcast._arguments import Feeds, ModelSource, to_array, to_model, to_tensor

_ONNX_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A dimension is a size, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


def _describe(port: dict[str, Any]) -> NodeArg:
    element = _ONNX_NAMES.get(port["type"], port["type"].replace("_", ""))
    return NodeArg(port["name"], f"tensor({element})", port["shape"] or [])


class InferenceSession:
    """A compiled model, with the methods of ONNX Runtime's class of the same name.

    `threads=0` uses every processor. In precise mode, float outputs are float64.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        threads: int = 0,
        mode: Literal["fast", "strict", "precise"] = "fast",
    ) -> None:
        loaded = to_model(model)
        summary = json.loads(loaded.summary_json())
        self._session = _core.Session(loaded, mode, threads)
        self._inputs = [_describe(port) for port in summary["inputs"]]
        self._outputs = [_describe(port) for port in summary["outputs"]]
        self._input_types = {port["name"]: port["type"] for port in summary["inputs"]}
        self._positions = {port.name: index for index, port in enumerate(self._outputs)}

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Feeds) -> list[NDArray[Any]]:
        """Return the named outputs, or all of them. Arrays must have the declared types."""
        for name in output_names or ():
            if name not in self._positions:
                raise _core.Error(
                    f"the model has no output {name!r}; expected one of {list(self._positions)}"
                )
        results = self._session.run(
            {name: to_tensor(name, self._typed(name, value)) for name, value in input_feed.items()}
        )
        if output_names:
            results = [results[self._positions[name]] for name in output_names]
        return [to_array(result) for result in results]

    def _typed(self, name: str, value: ArrayLike) -> ArrayLike:
        """Python's own numbers have no width, so they take the input's, if it is of their kind."""
        if not isinstance(value, list | tuple | int | float) or name not in self._input_types:
            return value
        declared = self._input_types[name]
        loses_fractions = np.asarray(value).dtype.kind == "f" and "float" not in declared
        return value if loses_fractions else np.asarray(value, declared)
