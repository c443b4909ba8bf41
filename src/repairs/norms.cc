// Rules that hand a norm's squares to one standard operator, which computes them wide.

#include <cmath>

#include "passes/matching.h"
#include "repairs/quadratic.h"
#include "repairs/rules.h"

namespace narrowcast::repairs {
namespace {

// `weight` times the sum of the elements that `reduction` reads.
struct Total {
  const Node* reduction;
  double weight;
};

std::optional<Total> match_total(const Rewriter& rw, ValueId value) {
  const Scaled scaled = match_scaling(rw, rw.producer(value)).value_or(Scaled{value, 1});
  const Node* node = rw.producer(scaled.operand);
  if (!node || scaled.factor < 0) return std::nullopt;
  if (node->op == Op::ReduceMean) {
    const std::optional<double> count = count_of(rw.module(), *node);
    return count ? std::optional(Total{node, scaled.factor / *count}) : std::nullopt;
  }
  if (node->op != Op::ReduceSum && node->op != Op::ReduceSumSquare) return std::nullopt;
  return axes_of(rw.module(), *node) ? std::optional(Total{node, scaled.factor}) : std::nullopt;
}

// x, if `total` sums the squares of x. Otherwise kAbsent.
ValueId base_of(const Rewriter& rw, const Total& total) {
  const ValueId summed = total.reduction->inputs[0];
  if (total.reduction->op == Op::ReduceSumSquare) return summed;
  return base_of_square(rw, rw.producer(summed));
}

// `value` plus `epsilon`, or the larger of the two.
struct Guarded {
  ValueId value;
  double epsilon = 0;
  bool is_floor = false;
};

Guarded match_guard(const Rewriter& rw, ValueId value) {
  const Node* node = rw.producer(value);
  if (!node) return {value};
  if (node->op == Op::Relu) return {node->inputs[0], 0, true};
  const bool is_floor = node->op == Op::Max || (node->op == Op::Clip && node->input(2) == kAbsent);
  if ((!is_floor && node->op != Op::Add) || node->input(1) == kAbsent ||
      node->input(2) != kAbsent) {
    return {value};
  }
  const auto split = passes::split_scalar(rw, node);
  if (!split || split->second < 0) return {value};
  return {split->first, split->second, is_floor};
}

bool is_hazard(const Rewriter& rw, const Ranges& ranges, ValueId radicand) {
  const std::optional<Quadratic> quadratic = Quadratic::match(rw, ranges, rw.producer(radicand));
  return quadratic && quadratic->is_hazard(ranges);
}

// The first of the axes, if `total` is a mean over the last ones that keeps them.
std::optional<int64_t> first_averaged_axis(const Module& module, const Total& total) {
  const Node& node = *total.reduction;
  const std::optional<ir::Ints> axes = axes_of(module, node);
  const std::optional<double> count = count_of(module, node);
  if (!axes || !count || !passes::is_about(total.weight * *count, 1) ||
      !node.attributes.flag("keepdims", true) ||
      axes->front() + std::ssize(*axes) != module.rank(node.inputs[0])) {
    return std::nullopt;
  }
  return axes->front();
}

// x minus its mean over the axes from `axis` on.
struct Centred {
  ValueId x;
  int64_t axis;

  bool operator==(const Centred&) const = default;
};

// What subtracting `mean` centres.
std::optional<Centred> centred_by(const Rewriter& rw, ValueId mean) {
  const std::optional<Total> total = match_total(rw, mean);
  if (!total || total->reduction->op == Op::ReduceSumSquare) return std::nullopt;
  const std::optional<int64_t> axis = first_averaged_axis(rw.module(), *total);
  return axis ? std::optional(Centred{total->reduction->inputs[0], *axis}) : std::nullopt;
}

std::optional<Centred> match_centred(const Rewriter& rw, ValueId value) {
  const Node* difference = rw.producer(value, Op::Sub);
  if (!difference) return std::nullopt;
  const std::optional<Centred> centred = centred_by(rw, difference->inputs[1]);
  return centred && centred->x == difference->inputs[0] ? centred : std::nullopt;
}

// True for mean((x - mean)^2), and for mean(x^2) - mean^2.
bool is_variance(const Rewriter& rw, ValueId value, const Centred& centred) {
  if (const Guarded floor = match_guard(rw, value); floor.epsilon == 0) value = floor.value;
  const Node* difference = rw.producer(value, Op::Sub);
  const std::optional<Total> total = match_total(rw, difference ? difference->inputs[0] : value);
  if (!total || first_averaged_axis(rw.module(), *total) != centred.axis) return false;
  if (!difference) return match_centred(rw, base_of(rw, *total)) == centred;
  return base_of(rw, *total) == centred.x &&
         centred_by(rw, base_of_square(rw, rw.producer(difference->inputs[1]))) == centred;
}

// v, if `node` divides its operand `side` by sqrt(v). Otherwise kAbsent.
ValueId radicand_under(const Rewriter& rw, const Node& node, size_t side) {
  if (node.op != Op::Mul && (node.op != Op::Div || side != 0)) return kAbsent;
  bool divides = node.op == Op::Div;
  const Node* other = rw.producer(node.inputs[1 - side]);
  if (other && other->op == Op::Reciprocal) {
    other = rw.producer(other->inputs[0]);
    divides = !divides;
  } else if (other && other->op == Op::Div &&
             passes::scalar_beside(rw, other->inputs[0], other->inputs[1]) == 1) {
    other = rw.producer(other->inputs[1]);
    divides = !divides;
  }
  const std::optional<Root> root = match_root(rw, other);
  return root && root->inverse != divides ? root->radicand : kAbsent;
}

// `gain` times sqrt(weight * sum(x^2) + epsilon), or the inverse of that.
struct Length {
  Root root;
  Guarded guard;
  Total total;
  ValueId x;
  double gain;
  /// The largest sqrt(sum(x^2)).
  double peak;
};

std::optional<Length> match_length(const Rewriter& rw, const Ranges& ranges, const Node& node) {
  const std::optional<Root> root = match_root(rw, &node);
  if (!root) return std::nullopt;
  Guarded guard = match_guard(rw, root->radicand);
  const std::optional<Total> total = match_total(rw, guard.value);
  const ValueId base = total ? base_of(rw, *total) : kAbsent;
  if (!total || base == kAbsent) return std::nullopt;
  // A gain that takes x out of range comes after the root, where the quotient can cancel it.
  const std::optional<Scaled> gain = match_gain(rw, ranges, base);
  if (!gain && !is_hazard(rw, ranges, root->radicand)) return std::nullopt;
  const auto [x, factor] = gain.value_or(Scaled{base, 1});
  guard.epsilon /= factor * factor;
  if (!ranges.has_room_for(std::sqrt(ranges.peak(root->radicand)) / factor) ||
      !ranges.holds(std::sqrt(guard.epsilon))) {
    return std::nullopt;
  }
  return Length{*root, guard,  *total,
                x,     factor, std::sqrt(ranges.peak(guard.value) / total->weight) / factor};
}

// sqrt(length^2 + floor^2), as the length of a vector that holds the two.
Term hypotenuse(Term length, double floor) {
  const int64_t rank = length.rank().value_or(0);
  ir::Ints pads(2 * (rank + 1));
  pads.back() = 1;
  const Term axis = length.ints({rank});
  return length.apply(Op::Unsqueeze, {axis})
      .apply(Op::Pad, {length.ints(pads), length.scalar(floor)})
      .apply(Op::ReduceL2, {axis}, {{"keepdims", 0}});
}

Term emit_length(Rewriter& rw, const Ranges& ranges, const Length& length) {
  const double scale = ranges.has_room_for(length.peak) ? 1 : ranges.scale_for(length.peak);
  const ValueId x = times(rw, length.x, scale).id;
  Term result = reduce_like(rw, *length.total.reduction, Op::ReduceL2, x);
  result = times(rw, result.id, std::sqrt(length.total.weight) / scale);
  if (const double floor = std::sqrt(length.guard.epsilon); floor != 0) {
    result = length.guard.is_floor ? result.apply(Op::Max, {result.scalar(floor)})
                                   : hypotenuse(result, floor);
  }
  result = times(rw, result.id, length.gain);
  return length.root.inverse ? result.apply(Op::Reciprocal) : result;
}

}  // namespace

Term use_layer_norm(Rewriter& rw, const Ranges& ranges, const Node& node) {
  for (size_t side = 0; side < 2; ++side) {
    const ValueId radicand = radicand_under(rw, node, side);
    if (radicand == kAbsent) continue;
    const std::optional<Centred> centred = match_centred(rw, node.inputs[side]);
    const Guarded guard = match_guard(rw, radicand);
    if (!centred || (guard.is_floor && guard.epsilon != 0) ||
        !is_variance(rw, guard.value, *centred) || !is_hazard(rw, ranges, radicand)) {
      continue;
    }
    const Term x{&rw, centred->x};
    const Shape row = rw.module().shape(x.id).value_or(Shape{}).from(centred->axis);
    const Tensor ones = Tensor::of(row, std::vector<double>(row.elements(), 1));
    return x.apply(Op::LayerNormalization, {{&rw, rw.constant(ones.contiguous(x.dtype()))}},
                   {{"axis", -row.size()}, {"epsilon", static_cast<float>(guard.epsilon)}});
  }
  return {};
}

Term use_l2_norm(Rewriter& rw, const Ranges& ranges, const Node& node) {
  const std::optional<Length> length = match_length(rw, ranges, node);
  const bool is_plain = length && length->guard.epsilon == 0 && length->total.weight == 1;
  return is_plain ? emit_length(rw, ranges, *length) : Term{};
}

Term use_guarded_l2_norm(Rewriter& rw, const Ranges& ranges, const Node& node) {
  const std::optional<Length> length = match_length(rw, ranges, node);
  return length ? emit_length(rw, ranges, *length) : Term{};
}

}  // namespace narrowcast::repairs
