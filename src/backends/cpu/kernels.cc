#include "backends/cpu/kernels.h"

#include "backends/cpu/attention_kernel.h"
#include "backends/cpu/integer_matmul.h"
#include "backends/cpu/pool_kernel.h"
#include "backends/cpu/product_kernel.h"
#include "backends/cpu/recurrence.h"
#include "backends/cpu/reduction.h"
#include "backends/cpu/rescale_kernel.h"
#include "backends/cpu/transposed_convolution.h"
#include "kernels/batched.h"
#include "kernels/chain.h"
#include "kernels/convert.h"
#include "kernels/integer_chain.h"
#include "kernels/rows.h"
#include "kernels/table.h"
#include "ops/product.h"
#include "ops/quantize.h"
#include "ops/registry.h"
#include "passes/matching.h"
#include "reference/reference.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

using runtime::Call;
using runtime::Kernel;

void matmul(const Call& call) {
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  const Shape shape = ops::matmul_shape(a.shape(), b.shape());
  const Tensor product =
      kernels::batched_matmul(a.rank() == 1 ? reshaped(a, {1, a.size()}) : a,
                              b.rank() == 1 ? reshaped(b, {b.size(), 1}) : b, call.pool);
  call.outputs[0] = reshaped(product, shape);
  call.work.multiply_adds = product.size() * a.shape().back();
}

Kernel normalization(const kernels::Normalization& plan) {
  return [plan](const Call& call) {
    Tensor x = call.input(0);
    resolve_axis(-1, x.rank());
    if (const Tensor& vector = plan.gain ? plan.gain : plan.shift) {
      x = broadcast_to(x, broadcast_shapes(x.shape(), vector.shape()));
    }
    call.outputs[0] = kernels::normalize(x, plan, call.pool);
  };
}

template <class Chain>
Kernel chain(const Chain& plan) {
  return [plan](const Call& call) {
    call.outputs[0] = kernels::run_chain(plan, call.inputs, call.pool);
  };
}

void softmax(const Call& call) {
  call.outputs[0] =
      kernels::softmax(call.input(0), call.attributes().integer("axis", -1), call.pool);
}

Kernel dynamic_quantization(const Encoding& encoding) {
  const kernels::Quantizer quantize = kernels::find_quantizer(encoding);
  if (!quantize) return nullptr;
  return [quantize](const Call& call) {
    const Tensor* extremes = call.optional(1);  // From fuse_extremes.
    std::array results = extremes ? kernels::quantize_images(call.input(0), *extremes, call.pool)
                                  : quantize(call.input(0), call.pool);
    std::move(results.begin(), results.begin() + std::ssize(call.outputs), call.outputs.begin());
  };
}

Kernel static_quantization(const Module& module, const Node& node) {
  const std::optional<Quantization> map = passes::constant_map(module, &node);
  if (!map) return nullptr;
  const auto convert = node.op == Op::Quantize ? kernels::quantize : kernels::dequantize;
  return [convert, map = *map](const Call& call) {
    call.outputs[0] = convert(call.input(0), map, call.pool);
  };
}

Kernel cast(DType from, DType to) {
  if (to == DType::kF32 && (is_half(from) || is_whole_byte_code(from) || from == DType::kBool)) {
    return [](const Call& call) { call.outputs[0] = kernels::widen(call.input(0), call.pool); };
  }
  if (from != DType::kF32 || !is_half(to)) return nullptr;
  return
      [to](const Call& call) { call.outputs[0] = kernels::narrow(call.input(0), to, call.pool); };
}

constexpr std::pair<Op, void (*)(const Call&)> kFloatKernels[] = {
    {Op::MatMul, matmul},
    {Op::Softmax, softmax},
    {Op::MaxPool, pool_kernel},
    {Op::AveragePool, pool_kernel},
};

Kernel vector_kernel(const Module& module, const Node& node) {
  const DType dtype = module.dtype(node.input(0));
  switch (node.op) {
    case Op::FusedProduct:
      return ProductKernel(module, node);
    case Op::FusedRescale:
      return rescale_kernel(node);
    case Op::ConvTranspose:
      return transposed_convolution(module, node);
    case Op::FusedAttention:
      return attention_kernel(node);
    case Op::FusedNorm:
      return normalization(std::any_cast<const kernels::Normalization&>(node.plan));
    case Op::FusedRecurrence:
      return recurrence_kernel(module, node);
    case Op::FusedReduction:
      return reduction_kernel(module, node);
    case Op::MatMulInteger:
      return integer_matmul(module, node);
    case Op::FusedChain:
      if (const auto* plan = std::any_cast<kernels::IntegerChain>(&node.plan)) return chain(*plan);
      return chain(std::any_cast<const kernels::Chain&>(node.plan));
    case Op::Quantize:
      if (!ops::encoding_of(node).dynamic) return static_quantization(module, node);
      return dtype == DType::kF32 ? dynamic_quantization(ops::encoding_of(node)) : nullptr;
    case Op::Dequantize:
      return static_quantization(module, node);
    case Op::Cast:
      return cast(dtype, module.dtype(node.output()));
    default:
      break;
  }
  if (node.op == Op::MaxPool && node.outputs.size() > 1) return nullptr;
  if (node.op == Op::MaxPool && dtype == DType::kU8) return pool_kernel;
  for (const auto& [op, kernel] : kFloatKernels) {
    if (op == node.op && dtype == DType::kF32) return kernel;
  }
  return nullptr;
}

Kernel borrowed_from_reference(Op op) {
  Kernel kernel = reference::kernel_for(op);
  const ops::Role role = ops::definition(op).role;
  if (role == ops::Role::kShape || role == ops::Role::kControl) return kernel;  // These are free.
  return [kernel = std::move(kernel)](const Call& call) {
    kernel(call);
    call.on_reference_kernel = true;
  };
}

}  // namespace

Kernel kernel_for(const Module& module, const Node& node) {
  if (const auto* made_early = std::any_cast<Kernel>(&node.plan)) return *made_early;
  const Kernel kernel = vector_kernel(module, node);
  return kernel ? kernel : borrowed_from_reference(node.op);
}

}  // namespace narrowcast::cpu
