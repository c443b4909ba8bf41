#include "reference/adjoint_rules.h"

#include <cmath>
#include <numbers>

#include "ops/reduction.h"
#include "reference/families.h"
#include "reference/map.h"
#include "reference/reference.h"
#include "reference/sampling.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

// The derivative of y = op(a, b) by one operand, from a function of (a, b, y). A unary operator has
// b = a.
struct Partial {
  constexpr Partial() = default;
  template <std::invocable<double, double, double> Slope>
  constexpr Partial(Slope) : times_adjoint(multiply<Slope>) {}

  // Where a derivative is not finite, as the square root's at zero, first order says nothing.
  template <class Slope>
  static void multiply(const void* const* blocks, void* results, int64_t count) {
    const auto operand = [blocks](int index) { return static_cast<const double*>(blocks[index]); };
    const auto [g, a, b, y] = std::array{operand(0), operand(1), operand(2), operand(3)};
    for (int64_t i = 0; i < count; ++i) {
      const double slope = Slope{}(a[i], b[i], y[i]);
      static_cast<double*>(results)[i] = std::isfinite(slope) ? g[i] * slope : 0;
    }
  }

  void (*times_adjoint)(const void* const* blocks, void* results, int64_t count) = nullptr;
};

struct Derivative {
  Op op;
  Partial by_first;
  Partial by_second;
};

constexpr Partial kOne = [](double, double, double) { return 1.0; };
constexpr Partial kMinusOne = [](double, double, double) { return -1.0; };
constexpr Partial kIsFirst = [](double a, double, double y) { return a == y ? 1.0 : 0.0; };
constexpr Partial kIsSecond = [](double a, double, double y) { return a == y ? 0.0 : 1.0; };

constexpr Derivative kDerivatives[] = {
    {Op::Cast, kOne},
    {Op::Neg, kMinusOne},
    {Op::Abs, [](double a, double, double) { return a < 0 ? -1.0 : 1.0; }},
    {Op::Cos, [](double a, double, double) { return -std::sin(a); }},
    {Op::Sin, [](double a, double, double) { return std::cos(a); }},
    {Op::Tan, [](double, double, double y) { return 1 + (y * y); }},
    {Op::Acos, [](double, double, double y) { return -1 / std::sin(y); }},
    {Op::Asin, [](double, double, double y) { return 1 / std::cos(y); }},
    {Op::Atan, [](double a, double, double) { return 1 / (1 + (a * a)); }},
    {Op::Cosh, [](double a, double, double) { return std::sinh(a); }},
    {Op::Sinh, [](double a, double, double) { return std::cosh(a); }},
    {Op::Acosh, [](double, double, double y) { return 1 / std::sinh(y); }},
    {Op::Asinh, [](double, double, double y) { return 1 / std::cosh(y); }},
    {Op::Atanh, [](double a, double, double) { return 1 / (1 - (a * a)); }},
    {Op::Erf,
     [](double a, double, double) { return 2 * std::numbers::inv_sqrtpi * std::exp(-a * a); }},
    {Op::Exp, [](double, double, double y) { return y; }},
    {Op::Log, [](double a, double, double) { return 1 / a; }},
    {Op::Reciprocal, [](double, double, double y) { return -y * y; }},
    {Op::Sigmoid, [](double, double, double y) { return y * (1 - y); }},
    {Op::Sqrt, [](double, double, double y) { return 0.5 / y; }},
    {Op::Tanh, [](double, double, double y) { return 1 - (y * y); }},
    {Op::Add, kOne, kOne},
    {Op::Sub, kOne, kMinusOne},
    {Op::Mod, kOne},
    {Op::Maximum, kIsFirst, kIsSecond},
    {Op::Minimum, kIsFirst, kIsSecond},
    {Op::Mul, [](double, double b, double) { return b; },
     [](double a, double, double) { return a; }},
    {Op::Div, [](double, double b, double) { return 1 / b; },
     [](double, double b, double y) { return -y / b; }},
    {Op::Pow, [](double a, double b, double) { return b == 2 ? 2 * a : b * std::pow(a, b - 1); },
     [](double a, double, double y) { return y * std::log(a); }},
};

Tensor chain(Partial partial, std::array<const Tensor*, 3> operands, const Tensor& adjoint,
             ThreadPool& pool) {
  if (!partial.times_adjoint) return {};
  if (partial.times_adjoint == kOne.times_adjoint) return adjoint;
  return map_blocks(std::array{&adjoint, operands[0], operands[1], operands[2]}, DType::kF64,
                    DType::kF64, DType::kF64, pool, partial.times_adjoint);
}

Tensor of_reduction(const Call& call, const Tensor& adjoint) {
  const Tensor& x = call.input(0);
  Shape kept = x.shape();
  for (const int64_t axis : ops::reduced_axes(call.query())) kept[axis] = 1;
  const Tensor spread = broadcast_to(reshaped(adjoint, kept), x.shape());
  const Tensor y = reshaped(call.outputs[0], kept);
  const Tensor share =
      Tensor::scalar(static_cast<double>(y.size()) / static_cast<double>(x.size()));
  Partial partial = kIsFirst;
  if (call.node.op == Op::ReduceSum) partial = kOne;
  if (call.node.op == Op::ReduceMean) partial = [](double, double b, double) { return b; };
  if (call.node.op == Op::ReduceProd) partial = [](double a, double, double p) { return p / a; };
  return chain(partial, {&x, &share, &y}, spread, call.pool);
}

Tensor transposed(const Tensor& x) { return permuted(x, axis_last(x.rank(), x.rank() - 2)); }

Tensor of_matmul(const Call& call, size_t index, const Tensor& adjoint) {
  Tensor a = call.input(0);
  Tensor b = call.input(1);
  if (a.rank() == 1) a = reshaped(a, {1, a.size()});
  if (b.rank() == 1) b = reshaped(b, {b.size(), 1});
  const auto multiply = [&](const Tensor& left, const Tensor& right) {
    return evaluate(Op::MatMul, {&left, &right}, call.attributes(), call.pool);
  };
  if (index == 0 && b.rank() == 2) {
    const Tensor rows = reshaped(adjoint, {adjoint.size() / b.shape()[1], b.shape()[1]});
    return reshaped(multiply(rows, transposed(b)), call.input(0).shape());
  }
  const Shape batch =
      broadcast_shapes(a.shape().slice(0, a.rank() - 2), b.shape().slice(0, b.rank() - 2));
  const Tensor g = reshaped(adjoint, batch + Shape{a.shape()[a.rank() - 2], b.shape().back()});
  if (index == 0) return multiply(g, transposed(b));
  const Tensor result = multiply(transposed(a), g);
  return call.input(1).rank() == 1 ? selected(result, result.rank() - 1, 0) : result;
}

ir::Ints list_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

// Conv and ConvTranspose are each other's adjoints.
Tensor of_convolution(const Call& call, const Tensor& adjoint) {
  const bool forward = call.node.op == Op::Conv;
  const Window w = (forward ? ops::window : ops::transposed_window)(
      call.attributes(), call.input(0).shape().from(2), call.input(1).shape().from(2));
  // The padding at the end that makes the other operator's result as large as the operand.
  Dims after = w.after;
  Dims extra = w.after;
  for (int64_t axis = 0; axis < after.size(); ++axis) {
    const int64_t excess = ((w.output[axis] - 1) * w.strides[axis]) + 1 +
                           ((w.kernel[axis] - 1) * w.dilations[axis]) - w.before[axis] -
                           w.input[axis];
    after[axis] = std::max<int64_t>(excess, 0);
    extra[axis] = std::max<int64_t>(-excess, 0);
  }
  const Tensor result = evaluate(forward ? Op::ConvTranspose : Op::Conv, {&adjoint, call.inputs[1]},
                                 {{"group", call.attributes().integer("group", 1)},
                                  {"strides", list_of(w.strides)},
                                  {"dilations", list_of(w.dilations)},
                                  {"pads", list_of(w.before + after)},
                                  {"output_padding", list_of(extra)},
                                  {kSingleSums, call.attributes().integer(kSingleSums, 0)}},
                                 call.pool);
  return result.view(call.input(0).shape(), result.strides());
}

Tensor of_pool(const Call& call, const Tensor& adjoint) {
  const Tensor x = call.input(0).contiguous(DType::kF64);
  const Tensor y = call.outputs[0].contiguous(DType::kF64);
  const Tensor g = adjoint.contiguous();
  const Window w = ops::pool_window(call.attributes(), x.shape());
  const std::vector<int64_t> sources = tap_sources(w);
  const bool average = call.node.op == Op::AveragePool;
  const bool count_padding = call.attributes().flag("count_include_pad");
  const int64_t positions = w.output.elements();
  const Tensor result = Tensor::zeros(DType::kF64, x.shape());
  Dims position = Dims::filled(w.output.size(), 0);
  for (int64_t i = 0; i < y.size(); ++i, advance(position, w.output)) {
    const int64_t image = i / positions * w.input.elements();
    const auto taps =
        static_cast<double>(average ? ops::averaged_taps(w, position, count_padding) : 1);
    for (int64_t tap = i % positions; tap < std::ssize(sources); tap += positions) {
      const int64_t source = image + sources[tap];
      if (sources[tap] == kPadding || (!average && x.data<double>()[source] != y.data<double>()[i]))
        continue;
      result.mutable_data<double>()[source] += g.data<double>()[i] / taps;
      if (!average) break;
    }
  }
  return result;
}

Tensor of_cumulative_sum(const Call& call, const Tensor& adjoint) {
  ir::Attributes attributes = call.attributes();
  attributes.set("reverse", attributes.flag("reverse") ? 0 : 1);
  return evaluate(Op::CumSum, {&adjoint, call.inputs[1]}, attributes, call.pool);
}

// The logarithms of the factors are summed.
Tensor of_cumulative_product(const Call& call, const Tensor& adjoint) {
  const std::array<const Tensor*, 3> operands{call.inputs[0], call.inputs[0], call.outputs.data()};
  const Tensor of_logs =
      chain([](double, double, double y) { return y; }, operands, adjoint, call.pool);
  return chain([](double a, double, double) { return 1 / a; }, operands,
               of_cumulative_sum(call, of_logs), call.pool);
}

}  // namespace

Tensor operand_adjoint(const Call& call, size_t index, const Tensor& adjoint) {
  const Op op = call.node.op;
  if (const auto* rule = std::ranges::find(kDerivatives, op, &Derivative::op);
      rule != std::end(kDerivatives)) {
    const Partial partial = index == 0 ? rule->by_first : rule->by_second;
    return chain(partial, {call.inputs.front(), call.inputs.back(), call.outputs.data()}, adjoint,
                 call.pool);
  }
  if (const auto own = entry_for(op).adjoint) return own(call, index, adjoint);
  if (op == Op::MatMul) return of_matmul(call, index, adjoint);
  if (index > 0) return {};
  switch (op) {
    case Op::ReduceSum:
    case Op::ReduceMean:
    case Op::ReduceMax:
    case Op::ReduceMin:
    case Op::ReduceProd:
      return of_reduction(call, adjoint);
    case Op::Conv:
    case Op::ConvTranspose:
      return of_convolution(call, adjoint);
    case Op::MaxPool:
    case Op::AveragePool:
      return of_pool(call, adjoint);
    case Op::CumSum:
      return of_cumulative_sum(call, adjoint);
    case Op::CumProd:
      return of_cumulative_product(call, adjoint);
    default:
      return {};
  }
}

}  // namespace narrowcast::reference
