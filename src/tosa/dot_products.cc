#include "tosa/dot_products.h"

#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "ops/registry.h"
#include "tensor/position.h"
#include "tensor/views.h"

namespace narrowcast::tosa {
namespace {

using ir::Op;

bool is_fourier(Op op) { return op == Op::TosaFFT2D || op == Op::TosaRFFT2D; }

bool has_bias(Op op) {
  return ops::definition(op).role == ops::Role::kProduct && op != Op::TosaMATMUL;
}

// The operands that are summed come before the zero points.
size_t summed_operands(Op op) {
  if (has_bias(op)) return 3;
  return op == Op::TosaMATMUL || op == Op::TosaFFT2D ? 2 : 1;
}

Tensor magnitudes_of(const Step& step, size_t index) {
  const Tensor& operand = step.operands[index];
  const double floor = FloatFormat(step.module.dtype(step.node.inputs[index])).smallest_normal;
  const bool is_input = index == 0 || is_fourier(step.node.op);
  const bool global = is_input && !step.node.attributes.flag("local_bound", true);
  const double least = global ? std::max(floor, largest_magnitude(operand)) : floor;
  std::vector<double> values = operand.to_vector<double>();
  const bool spoilt =
      global && std::ranges::any_of(values, [](double value) { return std::isnan(value); });
  for (double& value : values) value = spoilt ? NAN : std::max(std::abs(value), least);
  return Tensor::of(operand.shape(), values);
}

// The FFT's bound needs the magnitudes of its twiddle factors, so running the operator will not do.
Tensor fourier_magnitudes(const Step& step, ThreadPool& pool) {
  const Shape& input = step.operands[0].shape();
  const int64_t turn = std::max(input[1], input[2]);
  const double floor = FloatFormat(step.dtype()).smallest_normal;
  // By the operand, then by the angle. Each part of the result takes cosines of its own kind.
  std::vector<double> weights[2];
  for (int64_t angle = 0; angle < turn; ++angle) {
    const double radians =
        2 * std::numbers::pi * static_cast<double>(angle) / static_cast<double>(turn);
    const bool is_real = 2 * angle % turn == 0;
    weights[step.output].push_back(std::max(std::abs(std::cos(radians)), floor));
    weights[1 - step.output].push_back(is_real ? floor : std::abs(std::sin(radians)));
  }
  const Shape shape = step.module.shape(step.node.output()).value_or(Shape{});
  Tensor sums = Tensor::zeros(DType::kF64, shape);
  for (size_t part = 0; part < step.operands.size(); ++part) {
    const int64_t plane = input[1] * input[2];
    pool.run(sums.size(), plane, [&](int64_t position, int) {
      const Dims at = index_at(position, shape);
      const double* value = step.operands[part].data<double>() + (at[0] * plane);
      double& sum = sums.mutable_data<double>()[position];
      for (int64_t y = 0; y < input[1]; ++y) {
        for (int64_t x = 0; x < input[2]; ++x) {
          const int64_t angle = (y * at[1] * (turn / input[1])) + (x * at[2] * (turn / input[2]));
          sum += *value++ * weights[part][angle & (turn - 1)];
        }
      }
    });
  }
  return sums;
}

// An implementation may multiply the gaps of a transposed convolution as zeros, so a weight that is
// not finite leaves no bound for any result of its filter that it does not reach.
Tensor transposed_magnitudes(Step step, ThreadPool& pool) {
  Tensor sums = step.evaluate(pool);
  std::vector<double> marks = step.operands[1].to_vector<double>();
  const int64_t filters = sums.shape().back();
  std::vector<double> counts(filters);
  for (size_t i = 0; i < marks.size(); ++i) {
    marks[i] = std::isfinite(marks[i]) ? 0 : 1;
    counts[i * filters / marks.size()] += marks[i];
  }
  if (std::ranges::max(counts) == 0) return sums;
  step.operands[0] = broadcast_to(Tensor::scalar(1.0), step.operands[0].shape());
  step.operands[1] = Tensor::of(step.operands[1].shape(), marks);
  step.operands[2] = Tensor::zeros(DType::kF64, {1});
  const Tensor reached = step.evaluate(pool);
  for (int64_t i = 0; i < sums.size(); ++i) {
    if (reached.data<double>()[i] < counts[i % filters]) sums.mutable_data<double>()[i] = NAN;
  }
  return sums;
}

int64_t terms_of(const Step& step) {
  const Shape& first = step.operands[0].shape();
  switch (step.node.op) {
    case Op::TosaAVG_POOL2D:
      return step.node.attributes.dims("kernel", {}).elements();
    case Op::TosaDEPTHWISE_CONV2D:
      return step.operands[1].shape().slice(0, 2).elements();
    case Op::TosaFFT2D:
      return 2 * first.from(1).elements();
    case Op::TosaRFFT2D:
      return first.from(1).elements();
    case Op::TosaMATMUL:
      return first.back();
    case Op::TosaREDUCE_SUM:
      return first[step.node.attributes.integer("axis", 0)];
    default:
      return step.operands[1].shape().from(1).elements();
  }
}

}  // namespace

bool is_dot_product(Op op) {
  return ops::definition(op).role == ops::Role::kProduct || is_fourier(op) ||
         op == Op::TosaAVG_POOL2D || op == Op::TosaREDUCE_SUM;
}

double largest_magnitude(const Tensor& tensor) {
  double largest = 0;
  for (const double value : tensor.to_vector<double>())
    largest = std::max(largest, std::abs(value));
  return largest;
}

Tensor sum_of_magnitudes(const Step& step, ThreadPool& pool) {
  ir::Node node = step.node;
  node.attributes.set("extra_multiplies", 1);
  Step bounding{step.module, node, step.output, step.operands};
  for (size_t i = 0; i < summed_operands(step.node.op); ++i)
    bounding.operands[i] = magnitudes_of(step, i);
  if (node.op == Op::TosaTRANSPOSE_CONV2D) return transposed_magnitudes(bounding, pool);
  return is_fourier(step.node.op) ? fourier_magnitudes(bounding, pool) : bounding.evaluate(pool);
}

Tolerance dot_product_tolerance(const Step& step, std::vector<double> magnitudes) {
  const FloatFormat format(step.dtype());
  // Where no attribute says so, bf16 is summed in fp32 and any other type in the result's.
  const DType usual = step.dtype() == DType::kBF16 ? DType::kF32 : step.dtype();
  const FloatFormat accumulator(step.node.attributes.dtype("acc_type", usual));
  const int64_t terms = terms_of(step);
  const bool biased = has_bias(step.node.op) && largest_magnitude(step.operands[2]) > 0;
  const double roundings =
      std::ceil(static_cast<double>(terms) /
                std::exp2((accumulator.fraction_bits - format.fraction_bits) / 2.0)) +
      (biased ? 1 : 0);
  // fp32 may be multiplied as three parts in bf16.
  const double limit = roundings * (step.module.dtype(step.node.inputs[0]) == DType::kF32 ? 6 : 2);
  const double half_step = std::ldexp(0.5, -format.fraction_bits);
  for (double& value : magnitudes) {
    const bool may_overflow = !(value * (1 + (limit * half_step)) <= format.largest);
    value = may_overflow ? INFINITY : limit * std::max(value * half_step, format.smallest_normal);
  }
  return {.rule = fmt::format("a dot product of {}", terms),
          .allowed = std::move(magnitudes),
          .mean_square = 1.6 * roundings / (limit * limit)};
}

}  // namespace narrowcast::tosa
