"""Running a model."""

import functools
import json
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from narrowcast import _core
from narrowcast._arguments import ModelSource, to_array, to_tensor
from narrowcast._binding import IOBinding, OrtValue, unwrapped
from narrowcast._errors import LoadError, NoSuchFile, RunError
from narrowcast._options import CPU, Providers, RunOptions, SessionOptions, warn_of_unmet_wishes
from narrowcast._parcel import Parcel
from narrowcast._ports import OPTIONAL, SEQUENCE, NodeArg, describe

# An array, a list of them for a sequence, or None for an optional that is absent.
Input = ArrayLike | Sequence[ArrayLike] | OrtValue | None
Output = Any
_OPTIONS_OF_ONNX_RUNTIME = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}
_State = tuple[Parcel, tuple[str, int, str | None], dict[str, NDArray[Any]]]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]
    graph_description: str = ""


def _to_input(name: str, value: Any, declared: str | None) -> _core.Tensor:
    if value is None:
        return _core.Tensor()
    if declared is None or not isinstance(value, list | tuple | int | float):
        return to_tensor(name, value)
    if declared.startswith(SEQUENCE):
        element = declared.removeprefix(SEQUENCE)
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
    if dtype.startswith(SEQUENCE):
        return [to_array(item) for item in result.items()]
    return None if dtype == "none" else to_array(result)


@functools.cache
def _waiting_runs(process: int) -> ThreadPoolExecutor:
    """One for each process, as a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="narrowcast")


class InferenceSession:
    """A compiled model, with the methods of ONNX Runtime's class of the same name.

    With no thread count it uses every processor that it may. In precise mode, float outputs are
    float64. `isa` is one of `instruction_sets()`, in place of the best. It pickles, with its model.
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
        isa: str | None = None,
        **others: object,
    ) -> None:
        if unknown := others.keys() - _OPTIONS_OF_ONNX_RUNTIME:
            warnings.warn(f"narrowcast has no option {', '.join(sorted(unknown))}", stacklevel=2)
        warn_of_unmet_wishes(sess_options, providers)
        threads = threads or max(sess_options.intra_op_num_threads if sess_options else 0, 0)
        path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        try:
            self._open(Parcel(path_or_bytes), mode, threads, isa)
        except _core.Error as error:
            is_missing = path is not None and not os.path.lexists(path)
            raise (NoSuchFile if is_missing else LoadError)(*error.args) from None
        if sess_options:
            self._sess_options = sess_options
        # Libraries read these of ONNX Runtime's sessions.
        self._providers = [CPU]
        self._model_path = path
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None

    def __getstate__(self) -> _State:
        return self._parcel, self._options, self.get_variables()

    def __setstate__(self, state: _State) -> None:
        parcel, options, variables = state
        self._open(parcel, *options)
        self.reset_variables(variables)

    def _open(self, parcel: Parcel, mode: str, threads: int, isa: str | None = None) -> None:
        loaded = parcel.load()
        self._sess_options = SessionOptions(threads)
        self._parcel = parcel
        self._metadata = ModelMetadata(*loaded.metadata())
        summary = json.loads(loaded.summary_json())
        self._options = (mode, threads, isa)
        self._inputs = describe(summary["inputs"])
        self._outputs = describe(summary["outputs"])
        self._overridable = describe(summary["overridable"])
        self._input_types = {
            port["name"]: port["type"].removeprefix(OPTIONAL)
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

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: object = None
    ) -> None:
        warn_of_unmet_wishes(None, providers)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights that `run` may be given. Each new choice of them compiles the model again."""
        return list(self._overridable)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Input],
        run_options: RunOptions | None = None,
    ) -> list[Output]:
        """Return the named outputs, or all of them. Arrays must have the declared types."""
        if run_options is not None and getattr(run_options, "terminate", False):
            raise RunError("the run was not started, as its options say to terminate")
        for name in output_names or ():
            if name not in self._positions:
                raise RunError(
                    f"the model has no output {name!r}; expected one of {list(self._positions)}"
                )
        feeds = input_feed if isinstance(input_feed, dict) else dict(input_feed)
        try:
            session = self._session if self._model is None else self._variant(self._model, feeds)
            results = session.run(feeds, self._to_input, _to_output)
        except _core.Unpredictable:
            raise
        except _core.Error as error:
            raise RunError(*error.args) from None
        return [results[self._positions[n]] for n in output_names] if output_names else results

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Input],
        callback: Callable[[list[Output], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, and there call `callback(outputs, user_data, error or "")`."""
        feeds = dict(input_feed)

        def run() -> None:
            try:
                outputs, failure = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                outputs, failure = [], str(error) or repr(error)
            try:
                callback(outputs, user_data, failure)
            except Exception:
                sys.excepthook(*sys.exc_info())  # Nobody waits for its result.

        _waiting_runs(os.getpid()).submit(run)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding._places:
            raise RunError("no output is bound")
        iobinding._keep(self.run(list(iobinding._places), iobinding._inputs, run_options))

    def get_variables(self) -> dict[str, NDArray[Any]]:
        """The state that a TOSA graph keeps between runs, which take turns if there is any."""
        return {name: to_array(value) for name, value in self._session.variables().items()}

    def reset_variables(self, values: Mapping[str, ArrayLike] | None = None) -> None:
        """Give each variable its value in `values`, or else the graph's own first value."""
        self._session.reset_variables({n: to_tensor(n, v) for n, v in (values or {}).items()})

    def _to_input(self, name: str, value: Input) -> _core.Tensor:
        return _to_input(name, unwrapped(value), self._input_types.get(name))

    def _variant(self, model: _core.Model, feeds: Mapping[str, Input]) -> _core.Session:
        replaced = tuple(port.name for port in self._overridable if port.name in feeds)
        if replaced not in self._variants:
            variant = model.with_inputs(list(replaced))
            self._variants[replaced] = _core.Session(variant, *self._options)
        return self._variants[replaced]
