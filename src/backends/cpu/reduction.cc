#include "backends/cpu/reduction.h"

#include "ops/reduction.h"
#include "reference/reference.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

using runtime::Call;

// Sums of this many int32 are exact in fp64.
constexpr int64_t kLongestExactSum = 1 << 22;

class ReductionKernel {
 public:
  ReductionKernel(const ir::Module& module, const ir::Node& node)
      : plan_(std::any_cast<ReductionPlan>(node.plan)), dtype_(module.dtype(node.output())) {}

  void operator()(const Call& call) const {
    const Tensor& x = call.input(0);
    const Dims axes = ops::reduced_axes(call.query());
    const Shape shape = ops::reduced_shape(call.query(), axes);
    if (plan_.post_ops) {
      call.outputs[0] = with_post_ops(call, *plan_.post_ops, axes, shape);
      return;
    }
    const bool integer_sum =
        !is_float(dtype_) && plan_.reduction.kind == kernels::Reduction::Kind::kSum;
    if (integer_sum && permuted(x.shape(), axes).elements() > kLongestExactSum) {
      ir::Node plain = call.node;
      plain.op = ir::Op::ReduceSum;
      reference::kernel_for(plain.op)({plain, call.inputs, call.outputs, call.pool});
      return;
    }
    const Tensor result = reshaped(kernels::reduce(x, axes, plan_.reduction, call.pool), shape);
    // By way of int64, so that a sum wraps as ONNX's does.
    call.outputs[0] =
        is_float(dtype_)
            ? result
            : (integer_sum ? result.contiguous(DType::kI64) : result).contiguous(dtype_);
  }

 private:
  Tensor with_post_ops(const Call& call, const kernels::Chain& chain, const Dims& axes,
                       const Shape& shape) const {
    const Tensor& x = call.input(0);
    Shape kept = x.shape();
    for (const int64_t axis : axes) kept[axis] = 1;
    std::array<const Tensor*, kernels::Chain::kMostSlots> pointers{};
    const size_t others = std::max(call.inputs.size(), ReductionPlan::kFirstPostOperand) -
                          ReductionPlan::kFirstPostOperand;
    const std::span operands(pointers.data(), others + 1);
    bool fits = true;
    for (size_t i = 0; i < others; ++i) {
      const Tensor& operand = call.input(ReductionPlan::kFirstPostOperand + i);
      operands[i < plan_.result_slot ? i : i + 1] = &operand;
      fits &= broadcast_shapes(shape, operand.shape()) == shape;
    }
    if (!fits) {
      // An operand turned out larger than the results, so the chain must run by itself.
      const Tensor results = reshaped(kernels::reduce(x, axes, plan_.reduction, call.pool), shape);
      operands[plan_.result_slot] = &results;
      return kernels::run_chain(chain, operands, call.pool);
    }
    std::vector<Tensor> views;
    views.reserve(others);
    for (const Tensor*& operand : operands) {
      if (operand) operand = &views.emplace_back(reshaped(broadcast_to(*operand, shape), kept));
    }
    return reshaped(kernels::reduce(x, axes, plan_.reduction, call.pool, {&chain, operands}),
                    shape);
  }

  ReductionPlan plan_;
  DType dtype_;
};

}  // namespace

runtime::Kernel reduction_kernel(const ir::Module& module, const ir::Node& node) {
  return ReductionKernel(module, node);
}

}  // namespace narrowcast::cpu
