"""ONNX Runtime's ways to run a model on memory that the caller owns."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from narrowcast._arguments import numpy_type, to_array, to_tensor
from narrowcast._errors import RunError
from narrowcast._ports import ELEMENT_NUMBERS, onnx_type

# A NumPy type, or its number in ONNX.
ElementType = DTypeLike | int


def _check_device(device: str) -> None:
    if device != "cpu":
        raise RunError(f"narrowcast has no device {device!r}; expected 'cpu'")


def _dtype(element_type: ElementType) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    for name, number in ELEMENT_NUMBERS.items():
        if number == element_type:
            return numpy_type(name)
    raise RunError(f"ONNX's element type {element_type} cannot be bound")


def _array_at(address: int, element_type: ElementType, shape: Sequence[int]) -> NDArray[Any]:
    dtype = _dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or (size > 0 and not address):
        raise RunError(f"there is no array of shape {list(shape)} at the address {address}")
    if size == 0:
        return np.empty(shape, dtype)
    return np.frombuffer(memoryview((ctypes.c_byte * size).from_address(address)), dtype).reshape(
        shape
    )


class OrtValue:
    """An array, or a sequence of them, which it shares with whoever gave it."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        _check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> Self:
        return cls(np.asarray(data, order="C").view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> Self:
        _check_device(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> Self:
        return cls(to_array(to_tensor("data", data)))

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._value, np.ndarray):
            raise RunError("this OrtValue holds no tensor")
        return self._value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.numpy().astype(dtype or self.numpy().dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: ArrayLike) -> None:
        own, array = self.numpy(), np.asarray(data)
        if (own.dtype, own.shape) != (array.dtype, array.shape):
            raise RunError(
                f"{array.dtype} {list(array.shape)} does not fit in {own.dtype} {list(own.shape)}"
            )
        own[...] = array

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return onnx_type(self.numpy().dtype.name)

    def element_type(self) -> int:
        return ELEMENT_NUMBERS[self.numpy().dtype.name]

    def data_ptr(self) -> int:
        return int(self.numpy().ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False


def unwrapped(value: Any) -> Any:
    return value._value if isinstance(value, OrtValue) else value


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. Bound memory must outlive the runs."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, Any] = {}
        # None where each run makes a new array.
        self._places: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: ArrayLike) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = unwrapped(ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._places[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        if buffer_ptr is None:
            self._places[name] = None
        elif element_type is None or shape is None:
            raise RunError(f"the buffer of output {name!r} needs an element_type and a shape")
        else:
            self._places[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results or filter(None, self._places.values()))

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [result.numpy().copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    synchronize_outputs = synchronize_inputs

    def _keep(self, results: list[Any]) -> None:
        for (name, place), result in zip(self._places.items(), results, strict=True):
            try:
                if place is not None:
                    place.update_inplace(result)
            except RunError as error:
                raise RunError(f"output {name!r}: {error}") from None
        pairs = zip(self._places.values(), results, strict=True)
        self._results = [place or OrtValue(result) for place, result in pairs]
