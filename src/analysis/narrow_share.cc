#include "analysis/narrow_share.h"

#include "analysis/calibration.h"
#include "ops/registry.h"

namespace narrowcast::analysis {

using ir::Op;

NarrowShare::NarrowShare(const ir::Module& module)
    : shapes_(module.values.size()),
      products_(module.values.size()),
      is_narrow_(module.values.size()) {
  std::vector<bool> is_widened_code(module.values.size());
  for (size_t id = 0; id < shapes_.size(); ++id) {
    const ir::Value& value = module.values[id];
    shapes_[id] = value.constant.shape();
    is_narrow_[id] = value.type.dtype != DType::kNone && size_of(value.type.dtype) < 4;
  }
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const ir::ValueId result = key_of(node);
    const ops::Role role = ops::definition(node.op).role;
    if (result == ir::kAbsent || node.input(0) == ir::kAbsent) return;
    if (role == ops::Role::kProduct) products_[result] = &node;
    // fp8 is written as Casts and a scale.
    is_widened_code[result] = node.op == Op::Cast && module.dtype(node.inputs[0]) == DType::kF8;
    const bool decodes =
        node.op == Op::DequantizeLinear || (node.op == Op::Mul && is_widened_code[node.inputs[0]]);
    if (decodes ||
        (role == ops::Role::kMovement && node.op != Op::Where && is_narrow_[node.inputs[0]])) {
      is_narrow_[result] = true;
    }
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
