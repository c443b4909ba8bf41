#include <cmath>

#include "passes/matching.h"
#include "repairs/rules.h"

namespace narrowcast::repairs {
namespace {

// Scores up to kLargestScore can double and still lie far above kMasked, and fit once it is added.
constexpr double kMasked = -16384;
constexpr double kLargestScore = 4000;

// From here on the spacing of FP64 is 2 or more, so the reference rounds a row that is all masked
// towards one value. Scores of ordinary size are absorbed wholly only from about 1e18.
constexpr double kAbsorbing = 0x1p53;

// An additive mask: arithmetic on huge negative constants that is zero where a key is visible.
class Penalty {
 public:
  Penalty(Rewriter& rw, const Ranges& ranges, ValueId value)
      : rw_(rw), ranges_(ranges), value_(value), matches_(survey(value, 0)) {}

  bool is_hazard() const {
    return matches_ && largest_ > ranges_.highest() && ranges_[value_].high == 0 &&
           ranges_.holds(smallest_ / largest_) && smallest_ >= -kMasked;
  }
  bool absorbs_scores() const { return smallest_ >= kAbsorbing; }

  /// The penalty in units of its largest constant.
  Term in_units() const { return rebuild(value_); }

 private:
  bool survey(ValueId value, int depth) {
    constexpr int kMostDepth = 10;
    if (const Tensor* constant = rw_.module().constant(value)) return survey(*constant);
    const Node* node = rw_.producer(value);
    if (!node || depth == kMostDepth) return false;
    const std::vector<size_t> sides = sides_of(*node);
    return !sides.empty() && std::ranges::all_of(sides, [&](size_t side) {
      return survey(node->inputs[side], depth + 1);
    });
  }

  bool survey(const Tensor& constant) {
    for (const double element : constant.to_vector<double>()) {
      if (element == 0) continue;
      if (element > 0 || !std::isfinite(element)) return false;
      largest_ = std::max(largest_, -element);
      smallest_ = std::min(smallest_, -element);
    }
    return true;
  }

  // The operands of `node` whose scale its result takes.
  std::vector<size_t> sides_of(const Node& node) const {
    if (rearranges(node)) return {0};
    if (node.op == Op::Add) return {0, 1};
    if (node.op == Op::Where) {
      // masked_fill(m.bool(), c) passes m on only where it is zero.
      const Node* test = rw_.producer(node.inputs[0], Op::Cast);
      if (test && test->inputs[0] == node.inputs[2]) return {1};
      return {1, 2};
    }
    for (size_t side = 0; node.op == Op::Mul && side < 2; ++side) {
      const ValueId hidden = node.inputs[1 - side];
      if (rw_.module().constant(node.inputs[side]) && ranges_.peak(hidden) <= 1) return {side};
    }
    return {};
  }

  Term rebuild(ValueId value) const {
    if (rw_.module().constant(value)) return times(rw_, value, 1 / largest_);
    const Node& node = *rw_.producer(value);
    ValueIds inputs = node.inputs;
    for (const size_t side : sides_of(node)) inputs[side] = rebuild(inputs[side]).id;
    return repeat(rw_, node, inputs);
  }

  Rewriter& rw_;
  const Ranges& ranges_;
  ValueId value_;
  double largest_ = 0;
  double smallest_ = INFINITY;
  bool matches_;
};

// The axis of a Softmax counted from the end, which broadcasting leaves alone.
std::optional<int64_t> axis_from_end(const Module& module, const Node& softmax) {
  const int64_t axis = softmax.attributes.integer("axis", -1);
  const std::optional<int64_t> rank = module.rank(softmax.inputs[0]);
  if (axis < 0) return axis;
  return rank ? std::optional(axis - *rank) : std::nullopt;
}

// Only the least penalised keys of a row get any weight, so a small penalty on the others has the
// same effect. Returns that, and what to multiply the scores by: zero in a row that absorbs them.
ValueIds small_mask(const Penalty& penalty, int64_t axis) {
  const Term units = penalty.in_units();
  const Term least = units.apply(Op::ReduceMax, {units.ints({axis})});
  const Term zero = units.scalar(0);
  const Term bias = where(units.apply(Op::Less, {least}), units.scalar(kMasked), zero);
  if (!penalty.absorbs_scores()) return {bias.id};
  return {bias.id, where(least.apply(Op::Less, {zero}), zero, units.scalar(1)).id};
}

}  // namespace

Term shrink_selected_mask(Rewriter& rw, const Ranges& ranges, const Node& node) {
  const Node* select = node.op == Op::Softmax ? rw.producer(node.inputs[0], Op::Where) : nullptr;
  for (size_t side = 1; select && side <= 2; ++side) {
    const Term scores{&rw, select->inputs[3 - side]};
    const double fill = passes::scalar_beside(rw, select->inputs[side], scores.id).value_or(0);
    if (!std::isfinite(fill) || fill > 0 || ranges.has_room_for(-fill) ||
        ranges.peak(scores.id) > kLargestScore) {
      continue;
    }
    ValueIds inputs = select->inputs;
    inputs[side] = scores.scalar(kMasked).id;
    return repeat_on(rw, node, repeat(rw, *select, inputs));
  }
  return {};
}

Term shrink_added_mask(Rewriter& rw, const Ranges& ranges, const Node& node) {
  const Node* sum = node.op == Op::Softmax ? rw.producer(node.inputs[0], Op::Add) : nullptr;
  const std::optional<int64_t> axis = sum ? axis_from_end(rw.module(), node) : std::nullopt;
  if (!axis) return {};
  for (size_t side = 0; side < 2; ++side) {
    const ValueId added = sum->inputs[side];
    Term scores{&rw, sum->inputs[1 - side]};
    if (ranges.peak(scores.id) > kLargestScore || !ranges[scores.id].all_finite ||
        rw.module().rank(added).value_or(0) < -*axis) {
      continue;
    }
    const Penalty penalty(rw, ranges, added);
    if (!penalty.is_hazard()) continue;
    // The layers of a model share one mask.
    const ValueIds mask = rw.once({static_cast<int64_t>(Op::Softmax), added, *axis},
                                  [&] { return small_mask(penalty, *axis); });
    if (penalty.absorbs_scores()) scores = scores * Term{&rw, mask[1]};
    return repeat_on(rw, node, scores + Term{&rw, mask[0]});
  }
  return {};
}

}  // namespace narrowcast::repairs
