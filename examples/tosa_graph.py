"""Write TOSA files, for the tests and the benchmark. Nothing is checked, so bad files are easy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

# In the order in which files number them, from 1.
OPERATORS = """
    ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D
    CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV
    LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL
    POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN
    SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT
    REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE
    CONST IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE
    MATMUL_T_BLOCK_SCALED
""".split()  # noqa: SIM905
TYPES: dict[str, Any] = {
    **{"bool": np.bool_, "i4": np.int8, "i8": np.int8, "i16": np.int16, "i32": np.int32},
    **{"i48": np.int64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16},
    **{"shape": np.int64, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2},
}
NUMBER = {name: number for number, name in enumerate(TYPES, 1)}
PROPAGATE, IGNORE = 1, 2
NEAREST, BILINEAR = 1, 2
SINGLE_ROUND, INEXACT_ROUND, DOUBLE_ROUND = 1, 2, 3


@dataclass
class Tensor:
    name: str
    type: str
    shape: list[int]
    data: bytes | None = None
    variable: bool = False


@dataclass
class Block:
    name: str
    operators: list[list[Any]] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


def encode(kind: str, values: ArrayLike) -> bytes:
    """Elements as a file holds them."""
    array = np.asarray(values, TYPES[kind]).ravel()
    if kind == "i48":
        return array.view(np.uint8).reshape(-1, 8)[:, :6].tobytes()
    if kind == "i4":
        nibbles = np.append(array, np.zeros(array.size % 2, np.int8)).view(np.uint8) & 15
        return bytes(nibbles[0::2] | nibbles[1::2] << 4)
    return array.tobytes()


class Graph:
    """A graph under construction, and the values given for its inputs."""

    def __init__(self, version: Sequence[int | bool] = (1, 0, 0, False)) -> None:
        self.version = list(version)
        self.blocks = [Block("main")]
        self.current = self.blocks[0]
        self.feeds: dict[str, NDArray[Any]] = {}

    def tensor(self, kind: str, shape: Sequence[int], data: bytes | None = None) -> Tensor:
        count = sum(len(block.tensors) for block in self.blocks)
        self.current.tensors.append(Tensor(f"t{count}", kind, list(shape), data))
        return self.current.tensors[-1]

    def input(self, kind: str, values: ArrayLike) -> Tensor:
        tensor = self.tensor(kind, np.shape(values))
        self.current.inputs.append(tensor.name)
        if self.current is self.blocks[0]:
            self.feeds[tensor.name] = np.asarray(values, TYPES[kind])
        return tensor

    def constant(self, kind: str, values: ArrayLike) -> Tensor:
        tensor = self.tensor(kind, np.shape(values), encode(kind, values))
        self.node("CONST_SHAPE" if kind == "shape" else "CONST", [], [tensor])
        return tensor

    def variable(self, kind: str, values: ArrayLike) -> Tensor:
        tensor = self.tensor(kind, np.shape(values), encode(kind, values))
        tensor.variable = True
        return tensor

    def node(
        self, op: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], *attributes: Any
    ) -> None:
        """`attributes` are in the order of the operator's table."""
        number = OPERATORS.index(op) + 1
        names = [[tensor.name for tensor in tensors] for tensors in (inputs, outputs)]
        self.current.operators.append([number, np.uint8(number), attributes, *names])

    def add(
        self, op: str, inputs: Sequence[Tensor], *attributes: Any, to: str = "", shape: Any = None
    ) -> Tensor:
        """An operator with one result, which is like its first operand unless said otherwise."""
        result = self.tensor(to or inputs[0].type, inputs[0].shape if shape is None else shape)
        self.node(op, inputs, [result], *attributes)
        return result

    def output(self, *tensors: Tensor) -> "Graph":
        self.current.outputs += [tensor.name for tensor in tensors]
        return self

    @contextmanager
    def block(self, name: str) -> Iterator[None]:
        outer, self.current = self.current, Block(name)
        self.blocks.append(self.current)
        yield
        self.current = outer

    def serialize(self, in_one_region: bool = False) -> bytes:
        builder = flatbuffers.Builder()
        builder.ForceDefaults(True)
        blocks = [_fields_of(block) for block in self.blocks]
        regions = [("main", blocks)] if in_one_region else [(block[0], [block]) for block in blocks]
        builder.Finish(_write(builder, (tuple(self.version), regions)), b"TOSA")
        return bytes(builder.Output())


def _fields_of(block: Block) -> tuple[Any, ...]:
    tensors = [
        (t.name, t.shape, NUMBER[t.type], t.data, t.variable, False, t.name if t.variable else "")
        for t in block.tensors
        if t.type != "shape"
    ]
    shapes = [(t.name, t.shape[0], t.data) for t in block.tensors if t.type == "shape"]
    operators = [tuple(operator) for operator in block.operators]
    return block.name, operators, tensors, block.inputs, block.outputs, shapes


def _write(builder: Any, value: Any) -> Any:
    """A tuple is a table, a list is a vector, and an int is 32 bits wide. Returns the offset."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, bytes):
        builder.Prep(8, len(value))
        return builder.CreateByteVector(value)
    if isinstance(value, list) and not any(isinstance(item, str | tuple) for item in value):
        return builder.CreateNumpyVector(np.asarray(value, np.int32))
    offsets = [
        _write(builder, item) if isinstance(item, str | bytes | list | tuple) else None
        for item in value
    ]
    if isinstance(value, list):
        builder.StartVector(4, len(value), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    builder.StartObject(len(value))
    for slot, (item, offset) in enumerate(zip(value, offsets, strict=True)):
        if offset is not None:
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        elif isinstance(item, bool | np.uint8):
            builder.PrependUint8Slot(slot, int(item), 0)
        elif item is not None:
            builder.PrependInt32Slot(slot, int(item), 0)
    return builder.EndObject()
