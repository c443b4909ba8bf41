"""A model's inputs and outputs, in ONNX Runtime's terms."""

from dataclasses import dataclass
from typing import Any

OPTIONAL = "optional "
SEQUENCE = "sequence of "

# From NumPy's names to those of ONNX's TensorProto.
ELEMENT_NUMBERS = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
}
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


def onnx_type(name: str) -> str:
    if name.startswith(OPTIONAL):
        return f"optional({onnx_type(name.removeprefix(OPTIONAL))})"
    if name.startswith(SEQUENCE):
        return f"seq({onnx_type(name.removeprefix(SEQUENCE))})"
    return f"tensor({_ONNX_NAMES.get(name, name.replace('_', ''))})"


def describe(ports: list[dict[str, Any]]) -> list[NodeArg]:
    return [NodeArg(port["name"], onnx_type(port["type"]), port["shape"] or []) for port in ports]
