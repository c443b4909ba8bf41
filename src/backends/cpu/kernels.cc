#include "backends/cpu/kernels.h"

#include "backends/cpu/attention_kernel.h"
#include "backends/cpu/borrowed_kernel.h"
#include "backends/cpu/indexing_kernels.h"
#include "backends/cpu/integer_matmul.h"
#include "backends/cpu/plain_convolution.h"
#include "backends/cpu/pool_kernel.h"
#include "backends/cpu/product_kernel.h"
#include "backends/cpu/recurrence.h"
#include "backends/cpu/reduction.h"
#include "backends/cpu/rescale_kernel.h"
#include "backends/cpu/resize_kernel.h"
#include "backends/cpu/transposed_convolution.h"
#include "kernels/bags.h"
#include "kernels/batched.h"
#include "kernels/chain.h"
#include "kernels/convert.h"
#include "kernels/fourier.h"
#include "kernels/grid_sample.h"
#include "kernels/moments.h"
#include "kernels/rows.h"
#include "kernels/scan.h"
#include "kernels/selection.h"
#include "kernels/table.h"
#include "ops/product.h"
#include "ops/quantize.h"
#include "ops/registry.h"
#include "reference/signal.h"
#include "runtime/movement.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

using ir::Module;
using ir::Node;
using ir::Op;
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

Kernel moments(kernels::Moments plan) {
  return [plan](const Call& call) {
    resolve_axis(-plan.axes, call.input(0).rank());
    std::ranges::copy(kernels::moments(call.input(0), plan, call.pool), call.outputs.begin());
  };
}

Kernel bags(kernels::Bags plan) {
  return [plan](const Call& call) {
    call.outputs[0] = kernels::sum_bags(call.input(0), call.input(1), plan, call.pool);
  };
}

void fourier(const Call& call) {
  reference::run_fourier_node(
      call, [&](const auto& transform, const Tensor& x, const Tensor& result, ThreadPool& pool) {
        if (kernels::transform_rows(transform, x, result, pool)) return;
        reference::transform_rows(transform, x, result, pool);
        call.on_reference_kernel = true;
      });
}

Kernel chain(const kernels::Chain& plan) {
  return [plan](const Call& call) {
    call.outputs[0] = kernels::run_chain(plan, call.inputs, call.pool);
  };
}

void softmax(const Call& call) {
  const auto run = call.node.op == Op::Softmax ? kernels::softmax : kernels::log_softmax;
  call.outputs[0] = run(call.input(0), call.attributes().integer("axis", -1), call.pool);
}

void cumulative_sum(const Call& call) {
  const Tensor& x = call.input(0);
  call.outputs[0] = kernels::cumulative_sum(
      x, resolve_axis(scalar_of<int64_t>(call.input(1)), x.rank()),
      call.attributes().flag("exclusive"), call.attributes().flag("reverse"), call.pool);
}

// ArgMax, ArgMin and TopK.
void selection(const Call& call) {
  const Tensor& x = call.input(0);
  const ir::Attributes& attributes = call.attributes();
  const Shape shape = ops::result_shape(call.query());
  const bool is_top_k = call.node.op == Op::TopK;
  const int64_t axis = resolve_axis(attributes.integer("axis", is_top_k ? -1 : 0), x.rank());
  if (x.shape()[axis] == 0 || x.shape()[axis] > INT32_MAX / 4) {
    run_on_reference(call);
  } else if (is_top_k) {
    const std::array results =
        kernels::top_k(x, axis, shape[axis], attributes.flag("largest", true), call.pool);
    std::copy_n(results.begin(), call.outputs.size(), call.outputs.begin());
  } else {
    call.outputs[0] =
        reshaped(kernels::find_extreme(x, axis, call.node.op == Op::ArgMax,
                                       attributes.flag("select_last_index"), call.pool),
                 shape);
  }
}

void grid_sample(const Call& call) {
  const Tensor& x = call.input(0);
  const ir::Attributes& attributes = call.attributes();
  const std::string_view padding = attributes.text("padding_mode", "zeros");
  const bool is_bilinear =
      ops::result_shape(call.query()).size() == 4 && attributes.text("mode", "linear") == "linear";
  if (is_bilinear && padding != "reflection" && call.input(1).dtype() == DType::kF32 &&
      x.size() > 0 && x.shape().from(2).elements() <= kernels::kMostSampledPixels) {
    call.outputs[0] = kernels::sample_bilinearly(
        x, call.input(1), {attributes.flag("align_corners"), padding == "border"}, call.pool);
  } else {
    run_on_reference(call);
  }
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
    {Op::LogSoftmax, softmax},
    {Op::Conv, fed_convolution},
    {Op::Trilu, trilu_kernel},
    {Op::CumSum, cumulative_sum},
    {Op::ArgMax, selection},
    {Op::ArgMin, selection},
    {Op::TopK, selection},
    {Op::MaxPool, pool_kernel},
    {Op::AveragePool, pool_kernel},
    {Op::GridSample, grid_sample},
    {Op::DFT, fourier},
    {Op::STFT, fourier},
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
    case Op::FusedMoments:
      return moments(std::any_cast<kernels::Moments>(node.plan));
    case Op::FusedBags:
      return bags(std::any_cast<kernels::Bags>(node.plan));
    case Op::FusedRecurrence:
      return recurrence_kernel(module, node);
    case Op::FusedReduction:
      return reduction_kernel(module, node);
    case Op::MatMulInteger:
      return integer_matmul(module, node);
    case Op::FusedChain:
      return chain(std::any_cast<const kernels::Chain&>(node.plan));
    case Op::Quantize:
      if (!ops::encoding_of(node).dynamic || dtype != DType::kF32) return nullptr;
      return dynamic_quantization(ops::encoding_of(node));
    case Op::Gather:
    case Op::GatherElements:
    case Op::GatherND:
    case Op::ScatterElements:
    case Op::ScatterND:
      return indexing_kernel(module, node);
    case Op::Resize:
      return dtype == DType::kF32 ? resize_kernel(node) : nullptr;
    case Op::Cast:
      return cast(dtype, module.dtype(node.output()));
    default:
      break;
  }
  if (node.op == Op::MaxPool && node.outputs.size() > 1) return nullptr;
  if (node.op == Op::MaxPool && dtype == DType::kU8) return pool_kernel;
  if (node.op == Op::CumSum && dtype == DType::kI64) return cumulative_sum;
  for (const auto& [op, kernel] : kFloatKernels) {
    if (op == node.op && dtype == DType::kF32) return kernel;
  }
  return nullptr;
}

}  // namespace

Kernel kernel_for(const Module& module, const Node& node) {
  if (const auto* made_early = std::any_cast<Kernel>(&node.plan)) return *made_early;
  for (const auto& [op, kernel] : runtime::movements()) {
    if (op == node.op) return kernel;
  }
  const Kernel kernel = vector_kernel(module, node);
  return kernel ? kernel : borrowed_from_reference(node.op);
}

}  // namespace narrowcast::cpu
