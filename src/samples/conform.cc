#include "samples/conform.h"

#include <cmath>

#include "base/errors.h"
#include "formats/elements.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

Tensor with_type_of(const Tensor& array, const Port& port) {
  if (array.dtype() == port.dtype) return array;
  // Integers for a float input are most often pixels that were never scaled.
  if (is_float(array.dtype()) != is_float(port.dtype)) refuse_input(array, port);
  const Limits limits = limits_of(port.dtype);
  for (const double value : array.to_vector<double>()) {
    if (std::isfinite(value) && (value < limits.lowest || value > limits.highest)) {
      refuse_input(array, port, ", which cannot hold all of its values");
    }
  }
  return array.contiguous(port.dtype);
}

Tensor with_shape_of(const Tensor& array, const Port& port) {
  if (port.admits(array.shape())) return array;
  if (port.admits(Shape{1} + array.shape())) return reshaped(array, Shape{1} + array.shape());
  if (port.shape == Shape{} && array.shape() == Shape{1}) return reshaped(array, {});
  refuse_input(array, port);
}

}  // namespace

void refuse_input(const Tensor& array, const Port& port, std::string_view detail) {
  fail("input {} is {} {}; expected {}{}", in_quotes(port.name), name_of(array.dtype()),
       to_string(array.shape()), port.describe_type(), detail);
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

std::optional<int64_t> count_stacked(const NamedTensors& arrays, const std::vector<Port>& inputs) {
  std::optional<int64_t> count;
  bool is_single = true;
  bool is_batch = true;  // Of rows that are samples in their own right.
  for (const Port& port : inputs) {
    const auto found = arrays.find(port.name);
    if (found == arrays.end() || found->second.rank() == 0) return std::nullopt;
    const Shape& shape = found->second.shape();
    const bool as_row = port.shape && shape.size() > 1 && port.admits(Shape{1} + shape.from(1));
    if (count.value_or(shape[0]) != shape[0] || (!as_row && !port.admits(shape.from(1)))) {
      return std::nullopt;
    }
    count = shape[0];
    is_single &= port.admits(shape);
    is_batch &= as_row;
  }
  return is_single && (!is_batch || count == 1) ? std::nullopt : count;
}

size_t position_of(const std::string& name, const std::vector<Port>& ports,
                   std::string_view complaint) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found == ports.end())
    fail("{} {}; expected {}", complaint, in_quotes(name), list_names(ports));
  return found - ports.begin();
}

std::string list_names(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports) names += (names.empty() ? "" : ", ") + in_quotes(port.name);
  return names.empty() ? "nothing" : names;
}

}  // namespace narrowcast
