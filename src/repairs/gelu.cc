#include "passes/cubics.h"
#include "repairs/rules.h"

namespace narrowcast::repairs {
namespace {

// A power of two beyond which tanh(linear * x + cubic * x^3) is within 5e-9 of 1.
std::optional<double> saturation_of(double linear, double cubic) {
  constexpr double kSaturated = 10;
  for (const double x : {2, 4, 8, 16, 32}) {
    if ((linear + (cubic * x * x)) * x >= kSaturated) return x;
  }
  return std::nullopt;
}

}  // namespace

Term clip_cubic_under_tanh(Rewriter& rw, const Ranges& ranges, const Node& node) {
  if (node.op != Op::Tanh) return {};
  for (const ValueId candidate : passes::arithmetic_ancestors(rw, node.inputs[0])) {
    const std::optional<passes::Cubic> found = passes::cubic_in(rw, candidate, node.inputs[0]);
    if (!found || !ranges.fits(candidate)) continue;
    double peak = 0;
    for (const ValueId step : found->steps) peak = std::max(peak, ranges.peak(step));
    if (ranges.has_room_for(peak)) continue;
    const auto [constant, linear, quadratic, cubic] = found->coefficients;
    if (constant != 0 || quadratic != 0 || linear < 0 || cubic <= 0) continue;
    const std::optional<double> limit = saturation_of(linear, cubic);
    if (!limit) continue;
    const Term x{&rw, candidate};
    const Term clipped = x.apply(Op::Clip, {x.scalar(-*limit), x.scalar(*limit)});
    return ((clipped * clipped * cubic + linear) * clipped).apply(Op::Tanh);
  }
  return {};
}

}  // namespace narrowcast::repairs
