#include "targets/onnx/fp16_device.h"

#include "ops/registry.h"
#include "rewrite/index_arithmetic.h"
#include "rewrite/rewriter.h"

namespace narrowcast::targets {

ir::Module as_on_fp16_device(ir::Module module) {
  Rewriter::apply(module, [](Rewriter& rw, Node& node) {
    const ops::Role role = ops::definition(node.op).role;
    const bool computes = role == ops::Role::kArithmetic || role == ops::Role::kProduct;
    if (!computes || node.op == Op::QuantizeLinear || node.op == Op::DequantizeLinear) return false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      if (rw.module().dtype(input) != DType::kF32 || is_position(node, i) ||
          rw.producer(input, Op::DequantizeLinear)) {
        continue;
      }
      input = rw.add(Op::Cast, {rw.as(input, DType::kF16)}, {{"to", ir::number_of(DType::kF32)}});
    }
    return false;
  });
  return module;
}

}  // namespace narrowcast::targets
