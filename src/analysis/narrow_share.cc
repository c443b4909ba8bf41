#include "analysis/narrow_share.h"

#include <set>

#include "analysis/attention_products.h"
#include "analysis/calibration.h"
#include "ops/quantize.h"
#include "ops/registry.h"
#include "passes/passes.h"

namespace narrowcast::analysis {

using ir::Op;

NarrowShare::NarrowShare(const ir::Module& module)
    : shapes_(module.values.size()),
      products_(module.values.size()),
      is_narrow_(module.values.size()) {
  for (size_t id = 0; id < shapes_.size(); ++id) {
    const ir::Value& value = module.values[id];
    shapes_[id] = value.constant.shape();
    is_narrow_[id] = value.type.dtype != DType::kNone && size_of(value.type.dtype) < 4;
  }
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const bool is_product = ops::definition(node.op).role == ops::Role::kProduct;
    if (is_product && key_of(node) != ir::kAbsent) products_[key_of(node)] = &node;
  });
  ir::Module lifted = module;
  passes::lift(lifted);
  is_narrow_.resize(lifted.values.size());
  std::set<ir::ValueId> rotated;
  ir::for_each_node(lifted.graph, [&](const ir::Node& node) {
    if (key_of(node) == ir::kAbsent || node.input(0) == ir::kAbsent) return;
    if (node.op == Op::Rotate) rotated.insert(node.output());
    const bool moves =
        ops::definition(node.op).role == ops::Role::kMovement && node.op != Op::Where;
    if (node.op == Op::Dequantize || (moves && is_narrow_[node.inputs[0]])) {
      is_narrow_[key_of(node)] = true;
    }
  });
  // A file leaves the rounding of attention's weights to the kernel that reads its rounded values.
  const std::vector<const ir::Node*> producers = ir::find_producers(lifted);
  for (const auto& [result, kind] : find_attention_products(lifted)) {
    const ir::ValueIds& operands = producers[result]->inputs;
    const ir::Node* values = producers[operands[1]];
    if (kind == AttentionProduct::kValues && values && values->op == Op::Dequantize &&
        ops::encoding_of(*values) == kInt16Rows) {
      is_narrow_[operands[0]] = true;
    }
  }
  // A file spells a rotation as a product and a Reshape, but it takes only additions.
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    if (rotated.contains(key_of(node))) products_[node.inputs[0]] = nullptr;
  });
}

void NarrowShare::on_value(ir::ValueId id, Tensor& tensor) {
  if (std::cmp_greater_equal(id, shapes_.size())) return;
  shapes_[id] = tensor.shape();
  const ir::Node* product = products_[id];
  if (!product) return;
  const double work = multiply_adds(*product, [this](ir::ValueId value) { return shapes_[value]; });
  all_ += work;
  if (is_narrow_[product->inputs[0]] && is_narrow_[second_operand(*product)]) narrow_ += work;
}

}  // namespace narrowcast::analysis
