// Rules that move a scalar factor across a linear node, to the side where the values fit.

#include "passes/matching.h"
#include "repairs/rules.h"

namespace narrowcast::repairs {
namespace {

// A scaling that brings values that do not fit back into range.
std::optional<Scaled> match_late_scaling(const Rewriter& rw, const Ranges& ranges,
                                         const Node& node) {
  const std::optional<Scaled> scaled = match_scaling(rw, &node);
  const bool late = scaled && !ranges.fits(scaled->operand) && ranges.fits(node.output());
  return late ? scaled : std::nullopt;
}

// Which operand of a product holds its constant weights.
std::optional<size_t> weights_side(const Module& module, const Node& node) {
  const bool matrices = node.op == Op::MatMul || node.op == Op::Gemm;
  if (!matrices && node.op != Op::Conv && node.op != Op::ConvTranspose) return std::nullopt;
  if (module.constant(node.inputs[1])) return 1;
  return matrices && module.constant(node.inputs[0]) ? std::optional<size_t>(0) : std::nullopt;
}

// True if scaled weights fit, and those within 1/64 of the largest keep all their digits.
bool weights_survive(const Ranges& ranges, const Tensor& weights, double factor) {
  const double peak = analysis::statistics_of(weights).peak() * factor;
  return peak <= ranges.highest() && peak >= 64 * ranges.smallest_normal();
}

// `node` of its first operand times `gain`, where its result does not depend on that scale.
Term absorb_in_norm(Rewriter& rw, const Node& node, const Scaled& gain) {
  Node norm = node;
  const double epsilon = node.attributes.real("epsilon", 1e-5F) / (gain.factor * gain.factor);
  norm.attributes.set("epsilon", static_cast<float>(epsilon));
  return repeat_on(rw, norm, {&rw, gain.operand});
}

// The same for an Add or a Sub, whose other operand is scaled to match.
Term postpone_past_sum(Rewriter& rw, const Ranges& ranges, const Node& node, size_t side,
                       const Scaled& gain) {
  const ValueId other = node.inputs[1 - side];
  const std::optional<Scaled> other_gain = match_gain(rw, ranges, other);
  const bool other_fits = other_gain || ranges.fits(other);
  if (!other_fits || !ranges.has_room_for(ranges.peak(other) / gain.factor) ||
      !ranges.has_room_for(ranges.peak(node.output()) / gain.factor)) {
    return {};
  }
  const Scaled rest = other_gain.value_or(Scaled{other, 1});
  ValueIds inputs(2, gain.operand);
  inputs[1 - side] = times(rw, rest.operand, rest.factor / gain.factor).id;
  return repeat(rw, node, inputs) * gain.factor;
}

}  // namespace

Term average_before_scaling(Rewriter& rw, const Ranges& ranges, const Node& node) {
  const std::optional<Scaled> scaled = match_late_scaling(rw, ranges, node);
  const Node* sum = scaled ? rw.producer(scaled->operand, Op::ReduceSum) : nullptr;
  if (!scaled || !sum) return {};
  const double peak = ranges.peak(sum->output());
  if (const std::optional<double> count = count_of(rw.module(), *sum)) {
    const double rest = scaled->factor * *count;
    if (!ranges.has_room_for(peak / *count) || !ranges.holds(rest)) return {};
    const Term mean = reduce_like(rw, *sum, Op::ReduceMean, sum->inputs[0]);
    return passes::is_about(rest, 1) ? mean : mean * rest;
  }
  // The count varies with the input, so no constant turns a mean back into this sum.
  const double scale = ranges.scale_for(peak);
  if (!ranges.fits(sum->inputs[0]) || !ranges.holds(scale)) return {};
  const Term total = repeat_on(rw, *sum, times(rw, sum->inputs[0], scale));
  return times(rw, total.id, scaled->factor / scale);
}

Term scale_before_product(Rewriter& rw, const Ranges& ranges, const Node& node) {
  const std::optional<Scaled> scaled = match_late_scaling(rw, ranges, node);
  const Node* product = scaled ? rw.sole_producer(scaled->operand, Op::MatMul) : nullptr;
  if (!scaled || !product || !ranges.holds(scaled->factor)) return {};
  ValueIds inputs = product->inputs;
  // The larger operand is the further from underflow.
  ValueId& larger = inputs[ranges.peak(inputs[1]) > ranges.peak(inputs[0]) ? 1 : 0];
  larger = times(rw, larger, scaled->factor).id;
  return repeat(rw, *product, inputs);
}

Term shrink_weights(Rewriter& rw, const Ranges& ranges, const Node& node) {
  const Module& module = rw.module();
  const std::optional<size_t> side = weights_side(module, node);
  if (!side || ranges.fits(node.output()) || !ranges.fits(node.inputs[1 - *side])) return {};
  const double scale = ranges.scale_for(ranges.peak(node.output()));
  if (!weights_survive(ranges, *module.constant(node.inputs[*side]), scale)) return {};
  ValueIds inputs = node.inputs;
  inputs[*side] = times(rw, inputs[*side], scale).id;
  if (node.input(2) != kAbsent) inputs[2] = times(rw, inputs[2], scale).id;
  return repeat(rw, node, inputs) * (1 / scale);
}

Term postpone_gain(Rewriter& rw, const Ranges& ranges, const Node& node) {
  if (node.op == Op::Add || node.op == Op::Sub) {
    for (size_t side = 0; side < 2; ++side) {
      const std::optional<Scaled> gain = match_gain(rw, ranges, node.inputs[side]);
      if (const Term sum = gain ? postpone_past_sum(rw, ranges, node, side, *gain) : Term{}) {
        return sum;
      }
    }
    return {};
  }
  const std::optional<Scaled> gain = match_gain(rw, ranges, node.input(0));
  if (!gain) return {};
  if (node.op == Op::Relu || node.op == Op::LeakyRelu || rearranges(node)) {
    return repeat_on(rw, node, {&rw, gain->operand}) * gain->factor;
  }
  if (node.op == Op::LayerNormalization || node.op == Op::RMSNormalization ||
      node.op == Op::InstanceNormalization) {
    return absorb_in_norm(rw, node, *gain);
  }
  if (weights_side(rw.module(), node) != 1 || !ranges.fits(node.output()) ||
      !weights_survive(ranges, *rw.module().constant(node.inputs[1]), gain->factor)) {
    return {};
  }
  ValueIds inputs = node.inputs;
  inputs[0] = gain->operand;
  inputs[1] = times(rw, inputs[1], gain->factor).id;
  return repeat(rw, node, inputs);
}

Term cancel_gains(Rewriter& rw, const Ranges& ranges, const Node& node) {
  const size_t sides = node.op == Op::Mul ? 2 : node.op == Op::Div ? 1 : 0;
  for (size_t side = 0; side < sides; ++side) {
    const std::optional<Scaled> gain = match_gain(rw, ranges, node.inputs[side]);
    if (!gain) continue;
    const ValueId other = node.inputs[1 - side];
    const Node* reciprocal = rw.producer(other, Op::Reciprocal);
    const std::optional<Scaled> scaled =
        match_scaling(rw, rw.producer(reciprocal ? reciprocal->inputs[0] : other));
    const bool divides = (node.op == Op::Div) != (reciprocal != nullptr);
    if (!scaled || !passes::is_about(divides ? scaled->factor : 1 / scaled->factor, gain->factor)) {
      continue;
    }
    return Term{&rw, gain->operand}.apply(divides ? Op::Div : Op::Mul, {{&rw, scaled->operand}});
  }
  return {};
}

}  // namespace narrowcast::repairs
