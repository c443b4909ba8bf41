#include "backends/cpu/attention_kernel.h"

#include "backends/cpu/fusions.h"
#include "backends/cpu/work.h"
#include "ops/product.h"

namespace narrowcast::cpu {

runtime::Kernel attention_kernel(const ir::Node& node) {
  const DType arithmetic = node.attributes.flag(kMayRound) ? DType::kI16 : DType::kF32;
  return [arithmetic, plan = std::any_cast<AttentionPlan>(node.plan)](const runtime::Call& call) {
    AttentionPlan steps = plan;
    for (size_t i = 0; i < steps.size(); ++i) steps[i].operand = call.optional(3 + i);
    const Shape product = ops::matmul_shape(call.input(0).shape(), call.input(1).shape());
    ops::matmul_shape(kernels::scores_shape(product, steps), call.input(2).shape());
    call.outputs[0] = kernels::attention(call.input(0), call.input(1), call.input(2), steps,
                                         arithmetic, call.pool);
    count_multiply_adds((product.elements() * call.input(0).shape().back()) +
                            (call.outputs[0].size() * product.back()),
                        arithmetic, call.work);
  };
}

}  // namespace narrowcast::cpu
