#include "quantize/shared_weights.h"

#include "tensor/views.h"

namespace narrowcast::quantize {
namespace {

ViewKey key_with_first(const Tensor& weights, int64_t axis) {
  return view_key(permuted(weights, axis_first(weights.rank(), axis)));
}

}  // namespace

SharedWeights::SharedWeights(const ir::Module& module, const analysis::Calibration& calibration)
    : module_(module) {
  std::map<const void*, std::vector<Copy>> wishes;
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    for (const WeightOperand& operand : weight_operands(module, node)) {
      const Tensor& weights = weights_of(node, operand);
      if (weights.size() < kFewestShared) continue;
      std::vector<Copy>& copies = wishes[weights.data()];
      const ViewKey key = key_with_first(weights, operand.axis);
      const auto found = std::ranges::find(copies, key, &Copy::channels_first);
      Copy& copy = found != copies.end() ? *found : copies.emplace_back(Copy{key});
      copy.readers.push_back(&node);
      copy.multiply_adds += calibration[analysis::key_of(node)].multiply_adds;
    }
  });
  for (const auto& [storage, copies] : wishes) {
    if (copies.size() > 1 || copies[0].readers.size() > 1)
      copies_[storage] = *std::ranges::max_element(copies, {}, &Copy::multiply_adds);
  }
}

WeightOperand SharedWeights::as_stored(const ir::Node& node, WeightOperand operand) const {
  if (!readers(node, operand).empty()) return operand;
  for (int64_t axis = 0; axis < weights_of(node, operand).rank(); ++axis) {
    if (!readers(node, {operand.index, axis}).empty()) return {operand.index, axis};
  }
  return operand;
}

bool SharedWeights::reads_crosswise(const ir::Node& node) const {
  return std::ranges::any_of(weight_operands(module_, node), [&](const WeightOperand& operand) {
    return as_stored(node, operand).axis != operand.axis;
  });
}

std::span<const ir::Node* const> SharedWeights::readers(const ir::Node& node,
                                                        WeightOperand operand) const {
  const Tensor& weights = weights_of(node, operand);
  const auto found = copies_.find(weights.data());
  if (found == copies_.end() ||
      found->second.channels_first != key_with_first(weights, operand.axis))
    return {};
  return found->second.readers;
}

}  // namespace narrowcast::quantize
