#include "arrays.h"

#include <nanobind/ndarray.h>

#include "narrowcast/error.h"

namespace nb = nanobind;

namespace narrowcast {
namespace {

using Code = nb::dlpack::dtype_code;

struct PlainType {
  DType dtype;
  /// As in Python's struct module, where an alignment or byte order would come first.
  std::string_view format;
  Code code;
};

constexpr PlainType kPlainTypes[] = {
    {DType::kF32, "f", Code::Float}, {DType::kI64, "l", Code::Int},
    {DType::kI32, "i", Code::Int},   {DType::kF16, "e", Code::Float},
    {DType::kF64, "d", Code::Float}, {DType::kBool, "?", Code::Bool},
    {DType::kU8, "B", Code::UInt},   {DType::kI8, "b", Code::Int},
    {DType::kI16, "h", Code::Int},   {DType::kU16, "H", Code::UInt},
    {DType::kU32, "I", Code::UInt},  {DType::kU64, "L", Code::UInt},
};

}  // namespace

ArrayViews::~ArrayViews() {
  for (Py_buffer& buffer : buffers_) PyBuffer_Release(&buffer);
}

Tensor ArrayViews::of(nb::handle value) {
  static PyObject* array_type = nullptr;  // The GIL guards it.
  if (!array_type)
    array_type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release().ptr();
  if (!value.type().is(array_type)) return {};
  Py_buffer& buffer = buffers_.emplace_front();
  if (PyObject_GetBuffer(value.ptr(), &buffer, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    buffers_.pop_front();
    return {};
  }
  const auto* type = std::ranges::find(kPlainTypes, buffer.format, &PlainType::format);
  if (type == std::end(kPlainTypes) || buffer.len == 0) return {};
  Dims strides(buffer.strides, buffer.strides + buffer.ndim);
  for (int64_t& stride : strides) stride /= buffer.itemsize;
  return Tensor::borrow(type->dtype, {}, buffer.buf)
      .view({buffer.shape, buffer.shape + buffer.ndim}, strides);
}

Tensor from_dlpack(nb::handle value) {
  const auto array = std::make_shared<nb::ndarray<nb::ro, nb::device::cpu>>();
  if (!nb::try_cast(value, *array, false)) throw Error("expected a tensor in main memory");
  const auto code = static_cast<Code>(array->dtype().code);
  const auto* type = std::ranges::find_if(kPlainTypes, [&](const PlainType& plain) {
    return plain.code == code && 8 * size_of(plain.dtype) == array->dtype().bits;
  });
  if (type == std::end(kPlainTypes) && code != Code::Bfloat)
    throw Error("expected a tensor of real numbers or booleans");
  const DType dtype = code == Code::Bfloat ? DType::kBF16 : type->dtype;
  const Shape shape(array->shape_ptr(), array->shape_ptr() + array->ndim());
  if (shape.elements() == 0) return Tensor::empty(dtype, shape);
  if (reinterpret_cast<uintptr_t>(array->data()) % size_of(dtype) != 0)
    throw Error("the tensor is not aligned");
  return with_valid_bools(
      Tensor::borrow(dtype, {}, array->data(), array)
          .view(shape, {array->stride_ptr(), array->stride_ptr() + array->ndim()}));
}

nb::capsule keep_alive(const Tensor& tensor) {
  return {new Tensor(tensor), [](void* kept) noexcept { delete static_cast<Tensor*>(kept); }};
}

nb::object to_plain_array(const Tensor& tensor) {
  const auto* type = std::ranges::find(kPlainTypes, tensor.dtype(), &PlainType::dtype);
  if (type == std::end(kPlainTypes)) return {};
  std::array<size_t, Dims::kMaxRank> sizes{};
  std::ranges::copy(tensor.shape(), sizes.begin());
  const nb::dlpack::dtype dtype{static_cast<uint8_t>(type->code),
                                static_cast<uint8_t>(8 * size_of(type->dtype)), 1};
  return nb::ndarray<nb::numpy>(tensor.mutable_data(), tensor.rank(), sizes.data(),
                                keep_alive(tensor), nullptr, dtype)
      .cast();
}

}  // namespace narrowcast
