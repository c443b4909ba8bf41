#include "samples/conform.h"

#include <fmt/format.h>

#include <cmath>

#include "base/errors.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

// From here on a float may be an integer that was rounded when it was saved.
double first_inexact_integer(DType dtype) {
  if (dtype == DType::kF64) return 0x1p53;
  return dtype == DType::kF32 ? 0x1p24 : 0x1p8;
}

Tensor with_type_of(const Tensor& array, const Port& port) {
  if (array.dtype() == port.dtype) return array;
  if (is_float(port.dtype) && !is_float(array.dtype()) && !is_minifloat(array.dtype())) {
    refuse_input(array, port, ". Integers may be values that were never scaled, so convert them");
  }
  Tensor converted = array.contiguous(port.dtype);
  const Tensor before = array.contiguous(DType::kF64);
  const Tensor after = converted.contiguous(DType::kF64);
  const bool makes_integers =
      is_float(array.dtype()) && !is_float(port.dtype) && !is_minifloat(port.dtype);
  for (int64_t i = 0; i < array.size(); ++i) {
    const double value = before.data<double>()[i];
    const double result = after.data<double>()[i];
    if (std::isnan(value) && std::isnan(result)) continue;
    if (is_float(port.dtype) ? std::isfinite(value) != std::isfinite(result) : value != result) {
      refuse_input(array, port, fmt::format(", which cannot hold its value {}", value));
    }
    if (makes_integers && std::abs(value) >= first_inexact_integer(array.dtype())) {
      refuse_input(array, port, fmt::format(". Its value {} may have been rounded", value));
    }
  }
  return converted;
}

Tensor with_shape_of(const Tensor& array, const Port& port) {
  if (port.admits(array.shape())) return array;
  if (array.rank() > 0 && array.shape()[0] == 1 && port.admits(array.shape().from(1))) {
    return selected(array, 0, 0);
  }
  if (array.rank() < Dims::kMaxRank && port.admits(Shape{1} + array.shape())) {
    return reshaped(array, Shape{1} + array.shape());
  }
  refuse_input(array, port);
}

}  // namespace

void require_tensors(const std::vector<Port>& ports, std::string_view kind) {
  for (const Port& port : ports) {
    if (!is_container(port.dtype)) continue;
    fail(
        "{} {} is {}, but samples and their results are plain tensors; only a session can run this "
        "model",
        kind, in_quotes(port.name), is_optional(port.dtype) ? "optional" : "a sequence");
  }
}

const Tensor& find_input(const NamedTensors& arrays, const Port& port) {
  if (const auto found = arrays.find(port.name); found != arrays.end()) return found->second;
  std::vector<Port> given;
  for (const auto& [name, array] : arrays) given.push_back({name});
  fail("input {} ({}) is missing; got {}", in_quotes(port.name), port.describe_type(),
       list_names(given));
}

std::vector<Tensor> conform(const NamedTensors& arrays, const std::vector<Port>& inputs) {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const Port& port : inputs) {
    tensors.push_back(with_type_of(with_shape_of(find_input(arrays, port), port), port));
  }
  return tensors;
}

}  // namespace narrowcast
