#include "ops/control_flow.h"

#include "base/errors.h"

namespace narrowcast::ops {
namespace {

// The type of a value that may be either of two.
ir::Type either(const ir::Module& module, ir::ValueId first, ir::ValueId second) {
  const DType dtype = module.dtype(first);
  if (dtype != module.dtype(second)) {
    fail("a result is {} on one path and {} on another", name_of(dtype),
         name_of(module.dtype(second)));
  }
  return {dtype, common_shape(module.shape(first), module.shape(second))};
}

std::vector<ir::Type> if_types(const ir::Module& module, const ir::Node& node) {
  const ir::ValueIds& then_results = node.bodies[0].outputs;
  const ir::ValueIds& else_results = node.bodies[1].outputs;
  if (!node.bodies[0].inputs.empty() || !node.bodies[1].inputs.empty()) {
    fail("a branch cannot have inputs");
  }
  if (then_results.size() != else_results.size() || then_results.size() < node.outputs.size()) {
    fail("expected {} outputs from each branch, but they have {} and {}", node.outputs.size(),
         then_results.size(), else_results.size());
  }
  std::vector<ir::Type> types(then_results.size());
  for (size_t i = 0; i < types.size(); ++i) {
    types[i] = either(module, then_results[i], else_results[i]);
  }
  return types;
}

std::vector<ir::Type> loop_types(const ir::Module& module, const ir::Node& node) {
  const ir::Graph& body = node.bodies[0];
  const size_t carried = body.inputs.size() - 2;
  const size_t needed = 1 + std::max(carried, node.outputs.size());
  if (body.outputs.size() < needed) {
    fail("expected {} outputs from the body, but it has {}", needed, body.outputs.size());
  }
  if (module.dtype(body.outputs[0]) != DType::kBool) fail("the body's first output must be a bool");
  std::vector<ir::Type> types;
  for (size_t i = 0; i + 1 < body.outputs.size(); ++i) {
    const ir::ValueId result = body.outputs[i + 1];
    if (i < carried) {
      // A value may start as an optional and be present from then on.
      const DType dtype = module.dtype(result);
      const bool fills =
          !is_optional(dtype) && module.dtype(node.inputs[i + 2]) == optional_of(dtype);
      types.push_back(fills ? ir::Type{dtype} : either(module, node.inputs[i + 2], result));
      continue;
    }
    if (is_container(module.dtype(result))) fail("a scanned output must be a tensor");
    ir::Type& scanned = types.emplace_back(module.values[result].type);
    if (scanned.shape) scanned.shape = Shape{kDynamic} + *scanned.shape;
  }
  return types;
}

}  // namespace

std::optional<Shape> common_shape(std::optional<Shape> first, const std::optional<Shape>& second) {
  if (!first || !second || first->size() != second->size()) return std::nullopt;
  for (int64_t axis = 0; axis < first->size(); ++axis) {
    if ((*first)[axis] != (*second)[axis]) (*first)[axis] = kDynamic;
  }
  return first;
}

std::vector<ir::Type> control_flow_types(const ir::Module& module, const ir::Node& node) {
  return node.op == ir::Op::If ? if_types(module, node) : loop_types(module, node);
}

}  // namespace narrowcast::ops
