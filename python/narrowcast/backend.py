"""The ONNX Backend API. This module is the backend, and only `run_node` imports `onnx`."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from narrowcast._arguments import ModelSource, to_model
from narrowcast._core import Error
from narrowcast._session import InferenceSession, Input, Output

Inputs = Sequence[Input] | Mapping[str, Input] | np.ndarray[Any, Any]

_SESSION_OPTIONS = ("mode", "threads")


def _by_name(inputs: Inputs, names: list[str]) -> Mapping[str, Input]:
    if isinstance(inputs, Mapping):
        return inputs
    values = [inputs] if isinstance(inputs, np.ndarray | np.generic) else inputs
    if len(values) != len(names):
        raise Error(f"got {len(values)} inputs; expected {names}")
    return dict(zip(names, values, strict=True))


class BackendRep:
    """A model that is ready to run."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._names = [port.name for port in session.get_inputs()]

    def run(self, inputs: Inputs, **_: Any) -> list[Output]:
        """`inputs` are in the model's order, or by name, or one array."""
        return self._session.run(None, _by_name(inputs, self._names))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: ModelSource, device: str = "CPU", **_: Any) -> bool:
    try:
        to_model(model)
    except Error:
        return False
    return supports_device(device)


def prepare(model: ModelSource, device: str = "CPU", **options: Any) -> BackendRep:
    """Takes `mode` and `threads`. ONNX's test runner passes other options, which are ignored."""
    if not supports_device(device):
        raise Error(f"device {device!r} is not supported; expected 'CPU'")
    own = {name: options[name] for name in _SESSION_OPTIONS if name in options}
    return BackendRep(InferenceSession(model, **own))


def run_model(
    model: ModelSource, inputs: Inputs, device: str = "CPU", **options: Any
) -> list[Output]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: Any,
    inputs: Inputs,
    device: str = "CPU",
    outputs_info: object = None,
    **options: Any,
) -> list[Output]:
    """Runs an `onnx.NodeProto` in the newest opset, or in `opset_version`.

    `inputs` has a value for each input that the node names. `outputs_info` is not needed.
    """
    onnx = importlib.import_module("onnx")
    helper = onnx.helper
    inputs = _by_name(inputs, [name for name in node.input if name])

    def declare(name: str, value: Any) -> Any:
        is_sequence = isinstance(value, list) and value and isinstance(value[0], np.ndarray)
        array = np.asarray(value[0] if is_sequence else value)
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        if is_sequence:
            return helper.make_tensor_sequence_value_info(name, element, None)
        return helper.make_tensor_value_info(name, element, array.shape)

    graph = helper.make_graph(
        [node],
        "node",
        [declare(name, value) for name, value in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
    )
    versions = {node.domain: 1, "": options.get("opset_version", onnx.defs.onnx_opset_version())}
    opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
    return run_model(helper.make_model(graph, opset_imports=opsets), inputs, device, **options)
