#include "analysis/growing_values.h"

#include "ops/registry.h"
#include "tensor/reader.h"

namespace narrowcast::analysis {
namespace {

using ir::Op;

bool is_bounded(const ir::Node& node) {
  constexpr Op kOps[] = {Op::Cos,
                         Op::Erf,
                         Op::GroupNormalization,
                         Op::HardSigmoid,
                         Op::InstanceNormalization,
                         Op::LayerNormalization,
                         Op::LpNormalization,
                         Op::RMSNormalization,
                         Op::Sigmoid,
                         Op::Sin,
                         Op::Softmax,
                         Op::Tanh};
  return std::ranges::count(kOps, node.op) > 0 ||
         (node.op == Op::Clip && node.input(1) != ir::kAbsent && node.input(2) != ir::kAbsent);
}

double power_of(const ir::Module& module, const ir::Node& node, const std::vector<double>& powers) {
  const auto of = [&](size_t i) {
    const ir::ValueId id = node.input(i);
    return id != ir::kAbsent && is_float(module.dtype(id)) ? powers[id] : 0;
  };
  double power = of(0);
  for (size_t i = 1; i < node.inputs.size(); ++i) power = std::max(power, of(i));
  if (node.op == Op::Mul || ops::definition(node.op).role == ops::Role::kProduct)
    power = std::max(of(0) + of(1), node.inputs.size() > 2 ? power : of(0) + of(1));
  if (node.op == Op::Div) power = of(0) - of(1);
  if (node.op == Op::Reciprocal) power = -power;
  if (node.op == Op::Sqrt) power /= 2;
  if (const Tensor* exponent = node.op == Op::Pow ? module.constant(node.inputs[1]) : nullptr;
      exponent && exponent->size() == 1) {
    power *= scalar_of<double>(*exponent);
  }
  return is_bounded(node) ? 0 : power;
}

}  // namespace

// Follows the power of the inputs' size that each value grows as, so that a norm is also found
// where it is spelled out.
std::vector<bool> find_growing_values(const ir::Module& module) {
  std::vector<double> powers(module.values.size());
  for (const ir::ValueId input : module.graph.inputs) powers[input] = 1;
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    // Branches and loops are not followed.
    const double power = node.bodies.empty() ? power_of(module, node, powers) : 1;
    for (const ir::Graph& body : node.bodies) {
      for (const ir::ValueId input : body.inputs) powers[input] = 1;
    }
    for (const ir::ValueId output : node.outputs) {
      if (output != ir::kAbsent) powers[output] = power;
    }
  });
  std::vector<bool> growing(powers.size());
  for (size_t id = 0; id < powers.size(); ++id) growing[id] = powers[id] > 0;
  return growing;
}

}  // namespace narrowcast::analysis
