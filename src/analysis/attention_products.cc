#include "analysis/attention_products.h"

namespace narrowcast::analysis {
namespace {

using ir::Op;

// The first `wanted` node that a few scales and masks lead to `value` from.
const ir::Node* find_before(std::span<const ir::Node* const> producers, ir::ValueId value,
                            Op wanted, int steps) {
  constexpr Op kSteps[] = {Op::Add, Op::Cast, Op::Div, Op::Identity, Op::Mul, Op::Tanh, Op::Where};
  const ir::Node* node = producers[value];
  if (!node || node->op == wanted) return node;
  if (steps == 0 || std::ranges::count(kSteps, node->op) == 0) return nullptr;
  for (const ir::ValueId input : node->inputs) {
    if (const ir::Node* found = find_before(producers, input, wanted, steps - 1)) return found;
  }
  return nullptr;
}

}  // namespace

AttentionProducts find_attention_products(const ir::Module& module) {
  constexpr int kMostBeforeSoftmax = 8;
  constexpr int kMostAfterSoftmax = 4;
  const auto multiplies_activations = [&](const ir::Node* node) {
    return node && node->op == Op::MatMul && !module.constant(node->inputs[1]) &&
           module.rank(node->inputs[1]).value_or(0) >= 2;
  };
  const std::vector<const ir::Node*> producers = ir::find_producers(module);
  AttentionProducts found;
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    if (!multiplies_activations(&node)) return;
    const ir::Node* softmax =
        find_before(producers, node.inputs[0], Op::Softmax, kMostAfterSoftmax);
    const ir::Node* scores =
        softmax ? find_before(producers, softmax->inputs[0], Op::MatMul, kMostBeforeSoftmax)
                : nullptr;
    if (!multiplies_activations(scores)) return;
    found[scores->output()] = AttentionProduct::kScores;
    found[node.output()] = AttentionProduct::kValues;
  });
  return found;
}

}  // namespace narrowcast::analysis
