"""Running a model."""

import json
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from narrowcast import _core
from narrowcast._arguments import ModelSource, to_array, to_tensor
from narrowcast._options import CPU, Providers, SessionOptions, warn_of_unmet_wishes
from narrowcast._parcel import Parcel

# An array, a list of them for a sequence, or None for an optional that is absent.
Input = ArrayLike | Sequence[ArrayLike] | None
Output = Any

_OPTIONAL = "optional "
_SEQUENCE = "sequence of "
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


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _onnx_type(name: str) -> str:
    if name.startswith(_OPTIONAL):
        return f"optional({_onnx_type(name.removeprefix(_OPTIONAL))})"
    if name.startswith(_SEQUENCE):
        return f"seq({_onnx_type(name.removeprefix(_SEQUENCE))})"
    return f"tensor({_ONNX_NAMES.get(name, name.replace('_', ''))})"


def _describe(ports: list[dict[str, Any]]) -> list[NodeArg]:
    return [NodeArg(port["name"], _onnx_type(port["type"]), port["shape"] or []) for port in ports]


def _to_input(name: str, value: Any, declared: str | None) -> _core.Tensor:
    if value is None:
        return _core.Tensor()
    if declared is None or not isinstance(value, list | tuple | int | float):
        return to_tensor(name, value)
    if declared.startswith(_SEQUENCE):
        element = declared.removeprefix(_SEQUENCE)
        if not isinstance(value, list | tuple):
            return to_tensor(name, value)
        items = [_to_input(name, item, element) for item in value]
        try:
            return _core.Tensor.sequence(element, items)
        except _core.Error as error:
            raise _core.Error(f"input {name!r}: {error}") from None
    # Python's own numbers have no width, so they take the input's, if it is of their kind.
    loses_fractions = np.asarray(value).dtype.kind == "f" and "float" not in declared
    return to_tensor(name, value if loses_fractions else np.asarray(value, declared))


def _to_output(result: _core.Tensor) -> Output:
    dtype = result.dtype
    if dtype.startswith(_SEQUENCE):
        return [to_array(item) for item in result.items()]
    return None if dtype == "none" else to_array(result)


class InferenceSession:
    """A compiled model, with the methods of ONNX Runtime's class of the same name.

    With no thread count it uses every processor that it may. In precise mode, float outputs are
    float64. It pickles, with its model.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        threads: int = 0,
        mode: Literal["fast", "strict", "precise"] = "fast",
    ) -> None:
        warn_of_unmet_wishes(sess_options, providers)
        threads = threads or (sess_options.intra_op_num_threads if sess_options else 0)
        self._open(Parcel(path_or_bytes), mode, threads)

    def __getstate__(self) -> tuple[Parcel, tuple[str, int], dict[str, NDArray[Any]]]:
        return self._parcel, self._options, self.get_variables()

    def __setstate__(self, state: tuple[Parcel, tuple[str, int], dict[str, NDArray[Any]]]) -> None:
        parcel, options, variables = state
        self._open(parcel, *options)
        self.reset_variables(variables)

    def _open(self, parcel: Parcel, mode: str, threads: int) -> None:
        loaded = parcel.load()
        self._parcel = parcel
        self._metadata = ModelMetadata(*loaded.metadata())
        summary = json.loads(loaded.summary_json())
        self._options = (mode, threads)
        self._inputs = _describe(summary["inputs"])
        self._outputs = _describe(summary["outputs"])
        self._overridable = _describe(summary["overridable"])
        self._input_types = {
            port["name"]: port["type"].removeprefix(_OPTIONAL)
            for port in summary["inputs"] + summary["overridable"]
        }
        self._positions = {port.name: index for index, port in enumerate(self._outputs)}
        # The model holds its weights as the file has them, so it is kept only if it is needed.
        self._model = copy(loaded) if self._overridable else None
        self._session = _core.Session(loaded, *self._options)
        self._variants: dict[tuple[str, ...], _core.Session] = {(): self._session}

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights that `run` may be given. Each new choice of them compiles the model again."""
        return list(self._overridable)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Input],
        run_options: object = None,
    ) -> list[Output]:
        """Return the named outputs, or all of them. Arrays must have the declared types."""
        for name in output_names or ():
            if name not in self._positions:
                raise _core.Error(
                    f"the model has no output {name!r}; expected one of {list(self._positions)}"
                )
        feeds = input_feed if isinstance(input_feed, dict) else dict(input_feed)
        session = self._session if self._model is None else self._variant(self._model, feeds)
        results = session.run(feeds, self._to_input, _to_output)
        return [results[self._positions[n]] for n in output_names] if output_names else results

    def get_variables(self) -> dict[str, NDArray[Any]]:
        """The state that a TOSA graph keeps between runs, which take turns if there is any."""
        return {name: to_array(value) for name, value in self._session.variables().items()}

    def reset_variables(self, values: Mapping[str, ArrayLike] | None = None) -> None:
        """Give each variable its value in `values`, or else the graph's own first value."""
        self._session.reset_variables({n: to_tensor(n, v) for n, v in (values or {}).items()})

    def _to_input(self, name: str, value: Input) -> _core.Tensor:
        return _to_input(name, value, self._input_types.get(name))

    def _variant(self, model: _core.Model, feeds: Mapping[str, Input]) -> _core.Session:
        replaced = tuple(port.name for port in self._overridable if port.name in feeds)
        if replaced not in self._variants:
            variant = model.with_inputs(list(replaced))
            self._variants[replaced] = _core.Session(variant, *self._options)
        return self._variants[replaced]
