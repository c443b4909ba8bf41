#include <set>

#include "backends/cpu/fusions.h"
#include "backends/cpu/product_plan.h"
#include "ops/quantize.h"

namespace narrowcast::cpu {
namespace {

bool quantizes_images(const Node& node) {
  return node.op == Op::Quantize && ops::encoding_of(node) == kUint8Images;
}

}  // namespace

void fuse_extremes(Module& module) {
  std::set<ValueId> quantized;
  ir::for_each_node(module.graph, [&](const Node& node) {
    if (quantizes_images(node)) quantized.insert(node.inputs[0]);
  });
  if (quantized.empty()) return;
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    if (quantizes_images(node)) {
      const Node* product = rw.producer(node.inputs[0], Op::FusedProduct);
      if (product) node.inputs = {node.inputs[0], product->output(1)};
    }
    const auto* plan = std::any_cast<ProductPlan>(&node.plan);
    if (plan && plan->convolution && quantized.contains(node.output()) &&
        module.dtype(node.output()) == DType::kF32) {
      node.outputs.push_back(module.add({.type = {DType::kI32}}));
    }
    return false;
  });
}

}  // namespace narrowcast::cpu
