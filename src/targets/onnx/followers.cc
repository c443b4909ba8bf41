#include "targets/onnx/followers.h"

#include "onnx_io/onnx_io.h"
#include "ops/registry.h"
#include "targets/onnx/offers.h"

namespace narrowcast::targets {
namespace {

using ir::Op;
using ir::ValueId;

quantize::Recipe recipe_at(const quantize::Assignments& assignments, ValueId result) {
  const auto found = assignments.find(result);
  return found == assignments.end() ? quantize::Recipe{} : found->second.recipe;
}

// By value: whether a convolution reads it, directly or through a Relu or a Clip.
std::vector<bool> find_convolution_inputs(const ir::Module& module) {
  std::vector<bool> is_input(module.values.size());
  ir::ValueIds unclamped(module.values.size(), ir::kAbsent);
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    if (node.op == Op::Relu || node.op == Op::Clip) unclamped[node.output()] = node.inputs[0];
    if (node.op != Op::Conv) return;
    for (ValueId x = node.inputs[0]; x != ir::kAbsent; x = unclamped[x]) is_input[x] = true;
  });
  return is_input;
}

}  // namespace

void follow_half_floats(const search::CalibratedModule& model, DType half,
                        quantize::Assignments& assignments) {
  const ir::Module& module = model.module;
  std::vector<bool> is_narrow(module.values.size());
  const auto can_follow = [&](const ir::Node& node) {
    bool any_narrow = false;
    for (const ValueId input : node.inputs) {
      if (!is_other_float(module.dtype(input), half)) continue;
      const bool is_small_constant =
          module.constant(input) && holds(half, model.calibration[input]);
      if (!is_narrow[input] && !is_small_constant) return false;
      any_narrow |= is_narrow[input];
    }
    return any_narrow && (node.op == Op::Where || onnx_io::admits(node.op, 0, half, module.opset));
  };
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const ValueId result = analysis::key_of(node);
    const quantize::Recipe recipe = recipe_at(assignments, result);
    if (ops::definition(node.op).role == ops::Role::kMovement && recipe.is_wide()) {
      if (!can_follow(node)) return;
      assignments[result].recipe.output = half_floats(half);
    } else if (!recipe.output.is_half()) {
      return;
    }
    for (const ValueId output : node.outputs) {
      if (output != ir::kAbsent) is_narrow[output] = true;
    }
  });
}

void follow_static_convolutions(const search::CalibratedModule& model,
                                quantize::Assignments& assignments) {
  const std::vector<bool> feeds_convolution = find_convolution_inputs(model.module);
  std::map<ValueId, Encoding> additions;
  ir::for_each_node(model.module.graph, [&](const ir::Node& node) {
    if (node.op != Op::Add || !feeds_convolution[node.output()]) return;
    Encoding shared;
    for (const ValueId input : node.inputs) {
      const analysis::Statistics& seen = model.calibration[input];
      if (model.module.constant(input) || !seen.reached || !seen.all_finite ||
          seen.last_shape != model.calibration[node.output()].last_shape) {
        return;
      }
      const Encoding before = recipe_at(assignments, input).activations;
      if (before.is_integer() && !before.dynamic) shared = before;
    }
    if (!shared.is_wide()) additions[node.output()] = shared;
  });
  for (const auto& [sum, encoding] : additions) assignments[sum].recipe = {.activations = encoding};
}

}  // namespace narrowcast::targets
