#include "builder_bindings.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "narrowcast/error.h"
#include "narrowcast/graph_builder.h"

namespace nb = nanobind;

namespace narrowcast {
namespace {

using Value = GraphBuilder::Value;
using Sizes = std::optional<std::vector<int64_t>>;
// Codes, their minimum and their maximum.
using Triple = std::array<Value, 3>;
// A double, as nanobind would sooner try the next alternative than round to a float.
using Attribute = std::variant<int64_t, double, std::string, std::vector<int64_t>,
                               std::vector<double>, std::vector<std::string>, Tensor>;

DType dtype_named(std::string_view name) {
  for (const DType dtype : kAllDTypes) {
    if (name_of(dtype) == name) return dtype;
  }
  throw Error("there is no element type '" + std::string(name) + "'; expected one such as float32");
}

GraphBuilder::Quantized from_triple(const Triple& x) { return {x[0], {x[1], x[2]}}; }
Triple to_triple(const GraphBuilder::Quantized& x) { return {x.codes, x.range.min, x.range.max}; }

Value input(GraphBuilder& builder, std::string name, std::string_view dtype, const Sizes& sizes,
            std::vector<std::string> size_names) {
  Port port{std::move(name), dtype_named(dtype), std::nullopt, std::move(size_names)};
  if (sizes) port.shape = Shape(sizes->begin(), sizes->end());
  return builder.input(port);
}

std::vector<Value> op(GraphBuilder& builder, size_t count, std::string_view type,
                      const std::vector<std::optional<Value>>& given,
                      const std::map<std::string, Attribute>& settings, std::string name) {
  std::vector<Value> operands;
  operands.reserve(given.size());
  for (const std::optional<Value>& operand : given) operands.push_back(operand.value_or(Value()));
  GraphBuilder::Attributes attributes;
  for (const auto& [key, setting] : settings) {
    const auto convert = [](const auto& held) { return GraphBuilder::Attribute(held); };
    attributes.emplace(key, std::visit(convert, setting));
  }
  return builder.op(count, type, operands, attributes, std::move(name));
}

void bind_reduction(nb::class_<GraphBuilder>& bound) {
  using Numbers = std::vector<int64_t>;
  bound.def("reduction", [](GraphBuilder& builder, const Value& x, const Numbers& axes,
                            std::string_view algorithm, double p, double eps) {
    return builder.reduction(x, {axes.begin(), axes.end()}, algorithm, p, eps);
  });
  bound.def("round_to", [](GraphBuilder& builder, const Value& x, std::string_view dtype) {
    return builder.round_to(x, dtype_named(dtype));
  });
  bound.def("from_layout", [](GraphBuilder& builder, const Value& stored, std::string_view tag,
                              const Numbers& shape) {
    return builder.from_layout(stored, tag, {shape.begin(), shape.end()});
  });
  bound.def("to_layout", &GraphBuilder::to_layout);
}

std::array<Value, 2> packed_lstm(GraphBuilder& builder,
                                 const std::array<std::optional<Value>, 7>& operands, bool reverse,
                                 std::vector<std::string> activations, std::string schedule,
                                 bool fp32_output) {
  const auto at = [&](size_t index) { return operands[index].value_or(Value()); };
  const auto [hidden, cell] = builder.packed_lstm(
      at(0), at(1), at(2), at(3),
      {at(4), at(5), at(6), reverse, std::move(activations), std::move(schedule), fp32_output});
  return {hidden, cell};
}

void bind_min_max(nb::class_<GraphBuilder>& bound) {
  bound.def("quantize_v2", [](GraphBuilder& builder, const Value& x,
                              const std::array<std::optional<Value>, 2>& ends,
                              std::string_view mode, std::string_view dtype) {
    return to_triple(builder.quantize_v2(x, {ends[0].value_or(Value()), ends[1].value_or(Value())},
                                         parse_min_max_mode(mode), dtype_named(dtype)));
  });
  bound.def("quantized_matmul", [](GraphBuilder& builder, const Triple& a, const Triple& b) {
    return to_triple(builder.quantized_matmul(from_triple(a), from_triple(b)));
  });
  bound.def("requantization_range", [](GraphBuilder& builder, const Triple& x) {
    const GraphBuilder::Range range = builder.requantization_range(from_triple(x));
    return std::array{range.min, range.max};
  });
  bound.def("requantize",
            [](GraphBuilder& builder, const Triple& x, const Value& min, const Value& max) {
              return to_triple(builder.requantize(from_triple(x), {min, max}));
            });
  bound.def("dequantize", [](GraphBuilder& builder, const Triple& x, std::string_view mode) {
    return builder.dequantize(from_triple(x), parse_min_max_mode(mode));
  });
  bound.def("quantized_relu", [](GraphBuilder& builder, const Triple& x) {
    return to_triple(builder.quantized_relu(from_triple(x)));
  });
}

}  // namespace

void bind_builder(nb::module_& module) {
  module.def("dtype_number",
             [](std::string_view name) { return static_cast<int>(dtype_named(name)); });
  nb::class_<Value>(module, "GraphValue")
      .def_prop_ro("dtype", [](const Value& value) { return name_of(value.dtype()); })
      .def_prop_ro("shape", [](const Value& value) {
        const std::optional<Shape> shape = value.shape();
        return shape ? Sizes(std::in_place, shape->begin(), shape->end()) : std::nullopt;
      });
  nb::class_<GraphBuilder> bound(module, "GraphBuilder");
  bound.def(nb::init<std::string>())
      .def("input", input, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("output", &GraphBuilder::output)
      .def("constant", &GraphBuilder::constant)
      .def("op", op)
      .def("packed_lstm", packed_lstm)
      .def("build", &GraphBuilder::build);
  bind_reduction(bound);
  bind_min_max(bound);
}

}  // namespace narrowcast
