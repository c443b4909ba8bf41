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
  std::optional<Shape> shape = module.shape(first);
  const std::optional<Shape>& other = module.shape(second);
  if (!shape || !other || shape->size() != other->size()) return {dtype};
  for (int64_t axis = 0; axis < shape->size(); ++axis) {
    if ((*shape)[axis] != (*other)[axis]) (*shape)[axis] = kDynamic;
  }
  return {dtype, shape};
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
  std::vector<ir::Type> types;
  for (size_t i = 0; i + 1 < body.outputs.size(); ++i) {
    const ir::ValueId result = body.outputs[i + 1];
    if (i < carried) {
      types.push_back(either(module, node.inputs[i + 2], result));
      continue;
    }
    ir::Type& scanned = types.emplace_back(module.values[result].type);
    if (scanned.shape) scanned.shape = Shape{kDynamic} + *scanned.shape;
  }
  return types;
}

}  // namespace

std::vector<ir::Type> control_flow_types(const ir::Module& module, const ir::Node& node) {
  return node.op == ir::Op::If ? if_types(module, node) : loop_types(module, node);
}

}  // namespace narrowcast::ops
