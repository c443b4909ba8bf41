#include "targets/onnx/engine_costs.h"

#include "kernels/isa.h"
#include "ops/product.h"

namespace narrowcast::targets {
namespace {

// Fitted to stacks of layers on Zen 5, and for processors without VNNI on Zen 3.
struct Rates {
  double integer_convolution;
  double integer_product;
  /// With 8-bit weights alone, where it rounds the activations itself.
  double packed_product;
  /// One pass over one element, such as a Mul.
  double pass;
};

double cost_of(const runtime::Job& job, const Rates& rates) {
  constexpr double kPerByte = 2.5;
  constexpr double kDepthwiseSlowdown = 6;
  constexpr double kRotation = 32;
  const bool is_conv = job.node.op == ir::Op::Conv;
  double arithmetic = job.multiply_adds;
  if (is_conv && ops::is_depthwise(job.node.attributes, job.filters))
    arithmetic *= kDepthwiseSlowdown;
  // Other weights are widened at load, and then cost what fp32 does.
  double bytes = kFp32.bytes();
  double rounding = 0;
  if (job.activations.is_integer()) {
    arithmetic *= is_conv ? rates.integer_convolution : rates.integer_product;
    bytes = job.weights.bytes();
    const auto input = static_cast<double>(job.input.elements()) / job.readers;
    // A chain of convolutions stays in codes.
    const double passes =
        (is_conv ? 0.25 : 1) + (job.is_smoothed ? 1 : 0) + (job.is_rotated ? 1 : 0);
    rounding = input * ((passes * rates.pass) + (job.is_rotated ? kRotation : 0));
    if (job.activations.dynamic)
      rounding += rates.pass * ((3 * input) + static_cast<double>(job.result.elements()));
  } else if (job.weights.is_integer() && is_byte(job.weights.dtype) && !is_conv &&
             rates.packed_product < 1) {
    arithmetic *= rates.packed_product;
    bytes = job.weights.bytes();
  } else if (job.weights.per == Granularity::kBlock) {
    bytes = job.weights.bytes();
  }
  const double reading = job.multiply_adds > 0 ? kPerByte * bytes * job.weight_count : 0;
  return std::max(arithmetic, reading) + rounding;
}

}  // namespace

double cost_in_onnxruntime(const runtime::Job& job) {
  return cost_of(job,
                 kernels::has_dot_products() ? Rates{0.3, 0.27, 1, 10} : Rates{0.53, 0.5, 1, 5});
}

double cost_in_openvino(const runtime::Job& job) {
  return cost_of(job,
                 kernels::has_dot_products() ? Rates{0.3, 0.27, 0.42, 10} : Rates{0.58, 1.1, 1, 5});
}

}  // namespace narrowcast::targets
