"""Making a model node by node."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from narrowcast import _core
from narrowcast._arguments import numpy_type, to_tensor

Operand: TypeAlias = "Value | ArrayLike"
MinMaxMode = Literal["MIN_FIRST", "MIN_COMBINED"]
_DYNAMIC = -1


class Value:
    """An input, a constant or a node's result. `+ - * / @` add nodes to its builder."""

    __array_ufunc__ = None  # So that NumPy leaves `array @ value` to this class.

    def __init__(self, builder: "GraphBuilder", value: _core.GraphValue) -> None:
        self._builder = builder
        self._value = value

    @property
    def dtype(self) -> str:
        """NumPy's name for it, such as "float32"."""
        return self._value.dtype

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        """None stands for a size, or even a rank, that is known only when the model runs."""
        sizes = self._value.shape
        return None if sizes is None else tuple(None if n == _DYNAMIC else n for n in sizes)

    def __repr__(self) -> str:
        return f"Value({self.dtype}, {self.shape})"

    def _apply(self, op_type: str, *operands: Operand) -> "Value":
        typed = (self._builder._to_value(operand, self.dtype) for operand in operands)
        return self._builder.op(op_type, *typed)

    def __neg__(self) -> "Value":
        return self._apply("Neg", self)

    def __add__(self, other: Operand) -> "Value":
        return self._apply("Add", self, other)

    def __radd__(self, other: Operand) -> "Value":
        return self._apply("Add", other, self)

    def __sub__(self, other: Operand) -> "Value":
        return self._apply("Sub", self, other)

    def __rsub__(self, other: Operand) -> "Value":
        return self._apply("Sub", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return self._apply("Mul", self, other)

    def __rmul__(self, other: Operand) -> "Value":
        return self._apply("Mul", other, self)

    def __truediv__(self, other: Operand) -> "Value":
        return self._apply("Div", self, other)

    def __rtruediv__(self, other: Operand) -> "Value":
        return self._apply("Div", other, self)

    def __matmul__(self, other: Operand) -> "Value":
        return self._apply("MatMul", self, other)

    def __rmatmul__(self, other: Operand) -> "Value":
        return self._apply("MatMul", other, self)


class Quantized(NamedTuple):
    """Codes, and the values that the lowest and the highest code of their type stand for."""

    codes: Value
    min: Value
    max: Value


QuantizedOperand = tuple[Operand, Operand, Operand]


def _type_name(dtype: DTypeLike) -> str:
    """A name passes as it is: NumPy knows "bfloat16" only with ml_dtypes."""
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


def _to_array(value: ArrayLike, dtype: str | None) -> NDArray[Any]:
    """Python's own numbers have no width. They take `dtype`, or else float32 or int64."""
    array = np.asarray(value)
    if isinstance(value, np.ndarray | np.generic) or array.dtype.kind not in "biuf":
        return array
    if dtype is None:
        fractional = array.dtype.kind == "f"
        return array.astype(np.float32 if array.size else np.int64) if fractional else array
    typed = array.astype(numpy_type(dtype))
    if "float" not in dtype and not np.array_equal(typed, array):
        raise _core.Error(f"{dtype} cannot hold {value!r}")
    return typed


def _to_attribute(name: str, value: object) -> Any:
    if isinstance(value, np.ndarray) and name == "value":
        return to_tensor(name, value)
    if isinstance(value, type | np.dtype):
        return _core.dtype_number(np.dtype(value).name)
    if isinstance(value, str):
        return _core.dtype_number(value) if name == "to" or name.endswith("dtype") else value
    array = np.asarray(value)
    if array.ndim > 1 or array.dtype.kind not in "biufU":
        raise _core.Error(f"attribute {name!r} is {value!r}; expected numbers or texts")
    return (array.astype(np.int64) if array.dtype.kind == "b" else array).tolist()


class GraphBuilder:
    """Makes a Model node by node. Each call checks its operands and infers its results' types.

    Wherever a Value is expected, an array or a number becomes a constant.
    """

    def __init__(self, name: str = "main") -> None:
        self._graph = _core.GraphBuilder(name)

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str | None] | None) -> Value:
        """A dimension is a size, or a name or None for one that may vary."""
        dimensions = () if shape is None else shape
        sizes = [_DYNAMIC if n is None or isinstance(n, str) else n for n in dimensions]
        names = [n if isinstance(n, str) else "" for n in dimensions]
        known = None if shape is None else sizes
        return Value(self, self._graph.input(name, _type_name(dtype), known, names))

    def output(self, name: str, value: Operand) -> None:
        self._graph.output(name, self._to_value(value)._value)

    def constant(self, value: ArrayLike, name: str = "") -> Value:
        """A copy of an array. Python's floats become float32, and its integers int64."""
        array = _to_array(value, None)
        if array.dtype.kind in "OSU":
            raise _core.Error(f"expected a Value or an array of numbers, but got {value!r:.80}")
        return Value(self, self._graph.constant(to_tensor(name, array), name))

    @overload
    def op(
        self,
        op_type: str,
        /,
        *operands: "Operand | None",
        outputs: None = None,
        name: str = "",
        **attributes: Any,
    ) -> Value: ...

    @overload
    def op(
        self,
        op_type: str,
        /,
        *operands: "Operand | None",
        outputs: int,
        name: str = "",
        **attributes: Any,
    ) -> list[Value]: ...

    def op(
        self,
        op_type: str,
        /,
        *operands: "Operand | None",
        outputs: int | None = None,
        name: str = "",
        **attributes: Any,
    ) -> Value | list[Value]:
        """The first result of an operator in its newest form, or a list of the first `outputs`.

        An operand or an attribute that is None is left out. A Python float takes the type of the
        first Value of floats.
        """
        real = next(
            (x.dtype for x in operands if isinstance(x, Value) and "float" in x.dtype), None
        )
        given = [
            None if x is None else self._to_value(x, real if isinstance(x, float) else None)._value
            for x in operands
        ]
        settings = {key: _to_attribute(key, x) for key, x in attributes.items() if x is not None}
        count = 1 if outputs is None else max(outputs, 0)
        results = self._wrap(self._graph.op(count, op_type, given, settings, name))
        return results[0] if outputs is None else results

    def reduction(
        self,
        x: Operand,
        axes: int | Sequence[int],
        algorithm: str = "sum",
        *,
        p: float = 1,
        eps: float = 0,
        dtype: DTypeLike | None = None,
    ) -> Value:
        """oneDNN's reduction over `axes`, which stay with size one.

        Without `dtype`, the result is float32, or float64 for integers.
        """
        axes = np.ravel(axes).tolist()
        result = Value(
            self, self._graph.reduction(self._to_value(x)._value, axes, algorithm, p, eps)
        )
        return result if dtype is None else self.round_to(result, dtype)

    def round_to(self, x: Operand, dtype: DTypeLike) -> Value:
        """A float as `dtype`: to the nearest, ties to even, and for integers clamped."""
        return Value(self, self._graph.round_to(self._to_real(x), _type_name(dtype)))

    def from_layout(self, stored: Operand, tag: str, shape: Sequence[int]) -> Value:
        """The tensor of `shape` that `stored` holds in one of oneDNN's layouts, such as aBx16b."""
        return Value(self, self._graph.from_layout(self._to_value(stored)._value, tag, shape))

    def to_layout(self, x: Operand, tag: str) -> Value:
        """The array that holds `x` in that layout."""
        return Value(self, self._graph.to_layout(self._to_value(x)._value, tag))

    def packed_lstm(
        self,
        x: Operand,
        lengths: Operand,
        weight_x: Operand,
        weight_h: Operand,
        bias: "Operand | None" = None,
        h0: "Operand | None" = None,
        c0: "Operand | None" = None,
        *,
        reverse: bool = False,
        activations: Sequence[str] = ("sigmoid", "tanh", "tanh"),
        schedule: Literal["step", "sequence"] = "step",
        fp32_output: bool = False,
    ) -> tuple[Value, Value]:
        """Paddle's fusion_lstm on sequences laid end to end: each row's hidden state and cell."""
        given = (x, lengths, weight_x, weight_h, bias, h0, c0)
        operands = [None if value is None else self._to_value(value)._value for value in given]
        hidden, cell = self._wrap(
            self._graph.packed_lstm(operands, reverse, activations, schedule, fp32_output)
        )
        return hidden, cell

    def quantize_v2(
        self,
        x: Operand,
        min: "Operand | None" = None,
        max: "Operand | None" = None,
        *,
        mode: MinMaxMode = "MIN_FIRST",
        dtype: DTypeLike = "uint8",
    ) -> Quantized:
        """From float32 to uint8 or int8. An end that is left out is that of `x` itself."""
        ends = [None if end is None else self._to_real(end) for end in (min, max)]
        results = self._graph.quantize_v2(self._to_real(x), ends, mode, _type_name(dtype))
        return Quantized(*self._wrap(results))

    def quantized_matmul(self, a: QuantizedOperand, b: QuantizedOperand) -> Quantized:
        """uint8 rows times a uint8 matrix, as int32 codes."""
        results = self._graph.quantized_matmul(self._to_triple(a), self._to_triple(b))
        return Quantized(*self._wrap(results))

    def requantization_range(self, x: QuantizedOperand) -> tuple[Value, Value]:
        """The range that int32 codes make use of. Its minimum is at most zero."""
        low, high = self._wrap(self._graph.requantization_range(self._to_triple(x)))
        return low, high

    def requantize(self, x: QuantizedOperand, min: Operand, max: Operand) -> Quantized:
        """From int32 codes to uint8 codes over the range from `min` to `max`."""
        results = self._graph.requantize(self._to_triple(x), self._to_real(min), self._to_real(max))
        return Quantized(*self._wrap(results))

    def dequantize(self, x: QuantizedOperand, *, mode: MinMaxMode = "MIN_FIRST") -> Value:
        """From uint8 or int8 codes to float32."""
        return Value(self, self._graph.dequantize(self._to_triple(x), mode))

    def quantized_relu(self, x: QuantizedOperand) -> Quantized:
        """Raise uint8 codes to the code of zero."""
        return Quantized(*self._wrap(self._graph.quantized_relu(self._to_triple(x))))

    def build(self) -> _core.Model:
        """The outputs so far and what they depend on. The builder can go on afterwards."""
        return self._graph.build()

    def _wrap(self, values: Iterable[_core.GraphValue]) -> list[Value]:
        return [Value(self, value) for value in values]

    def _to_value(self, x: Operand, dtype: str | None = None) -> Value:
        if isinstance(x, Value):
            return x
        return self.constant(x if dtype is None else _to_array(x, dtype))

    def _to_real(self, x: Operand) -> _core.GraphValue:
        return self._to_value(x, "float32")._value

    def _to_triple(self, x: QuantizedOperand) -> list[_core.GraphValue]:
        if not isinstance(x, tuple | list) or len(x) != 3:
            raise TypeError(f"a quantised tensor is (codes, min, max), not {x!r}")
        return [self._to_value(x[0])._value, self._to_real(x[1]), self._to_real(x[2])]
