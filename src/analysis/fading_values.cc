#include "analysis/fading_values.h"

#include "ops/registry.h"

namespace narrowcast::analysis {
namespace {

using ir::Op;

bool keeps_zero(Op op) {
  constexpr Op kOps[] = {Op::Abs,           Op::AveragePool, Op::Cast,      Op::Clip,
                         Op::DFT,           Op::Elu,         Op::Gelu,      Op::GlobalAveragePool,
                         Op::GlobalMaxPool, Op::HardSwish,   Op::LeakyRelu, Op::MaxPool,
                         Op::Neg,           Op::PRelu,       Op::Pow,       Op::ReduceL2,
                         Op::ReduceMax,     Op::ReduceMean,  Op::ReduceSum, Op::Relu,
                         Op::Resize,        Op::STFT,        Op::Sqrt,      Op::Tanh};
  return ops::definition(op).role == ops::Role::kMovement || std::ranges::count(kOps, op) > 0;
}

}  // namespace

std::vector<bool> find_fading_values(const ir::Module& module) {
  std::vector<bool> fading(module.values.size());
  for (const ir::ValueId input : module.graph.inputs) fading[input] = is_float(module.dtype(input));
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const auto fades = [&](size_t i) {
      return node.input(i) != ir::kAbsent && fading[node.inputs[i]];
    };
    bool result = keeps_zero(node.op) && fades(0);
    if (node.op == Op::Add || node.op == Op::Sub) result = fades(0) && fades(1);
    if (node.op == Op::Div) result = fades(0) && !fades(1);
    if (node.op == Op::Mul || ops::definition(node.op).role == ops::Role::kProduct)
      result = (fades(0) || fades(1)) && node.input(2) == ir::kAbsent;
    for (const ir::ValueId output : node.outputs) {
      if (output != ir::kAbsent) fading[output] = result;
    }
  });
  return fading;
}

}  // namespace narrowcast::analysis
