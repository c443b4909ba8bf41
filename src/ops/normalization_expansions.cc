#include "base/errors.h"
#include "formats/elements.h"
#include "ops/expansion.h"
#include "ops/registry.h"

namespace narrowcast::ops {
namespace {

Term reduce(Op op, Term x, Term axes) { return x.apply(op, {axes}, {{"noop_with_empty_axes", 1}}); }

// sqrt(mean(x^2) + epsilon). Callers centre x first, as E[x^2] - E[x]^2 cancels.
Term root_mean_square(const Expansion& e, Term x, Term axes) {
  return (reduce(Op::ReduceMean, x * x, axes) + e.attributes().real("epsilon", 1e-5F))
      .apply(Op::Sqrt);
}

void layer_norm(Expansion& e) {
  const Term x = e.input(0);
  const Term axes = x.axes_from(e.attributes().integer("axis", -1));
  const Term mean = reduce(Op::ReduceMean, x, axes);
  const Term centred = x - mean;
  const Term deviation = root_mean_square(e, centred, axes);
  const Term scaled = centred / deviation * e.input(1);
  e.result(e.input(2) ? scaled + e.input(2) : scaled);
  const DType stash = is_half(x.dtype()) ? DType::kF32 : x.dtype();
  e.result(e.wants(1) ? mean.cast(stash) : Term{});
  e.result(e.wants(2) ? deviation.apply(Op::Reciprocal).cast(stash) : Term{});
}

void rms_norm(Expansion& e) {
  const Term x = e.input(0);
  const Term axes = x.axes_from(e.attributes().integer("axis", -1));
  e.result((x / root_mean_square(e, x, axes)).cast(e.input(1).dtype()) * e.input(1));
}

void instance_norm(Expansion& e) {
  const Term x = e.input(0);
  const Term axes = x.axes_from(2);
  const Term centred = x - reduce(Op::ReduceMean, x, axes);
  const Term normal = centred / root_mean_square(e, centred, axes);
  const Term scaled = normal * e.input(1).along_channels_of(x);
  e.result(scaled + e.input(2).along_channels_of(x));
}

void batch_norm(Expansion& e) {
  if (e.attributes().flag("training_mode") || !e.attributes().flag("spatial", true)) {
    fail("only inference with one mean and variance for each channel is supported");
  }
  const Term x = e.input(0);
  const Term deviation = (e.input(4) + e.attributes().real("epsilon", 1e-5F)).apply(Op::Sqrt);
  const Term gain = (e.input(1) / deviation).along_channels_of(x);
  const Term scaled = (x - e.input(3).along_channels_of(x)) * gain;
  e.result(scaled + e.input(2).along_channels_of(x));
}

void softmax(Expansion& e) {
  const Term x = e.input(0);
  const Term axes = x.ints({e.attributes().integer("axis", -1)});
  const Term shifted = x - reduce(Op::ReduceMax, x, axes);
  const Term powers = shifted.apply(Op::Exp);
  const Term total = reduce(Op::ReduceSum, powers, axes);
  e.result(e.node().op == Op::Softmax ? powers / total : shifted - total.apply(Op::Log));
}

template <Op Reduction>
void global_pool(Expansion& e) {
  e.result(reduce(Reduction, e.input(0), e.input(0).axes_from(2)));
}

// `op` over the axes of the Reduce node that is being expanded.
Term reduce_alike(const Expansion& e, Op op, Term x) {
  return x.apply(op, {e.input(1)}, e.attributes());
}

void reduce_l1(Expansion& e) {
  e.result(reduce_alike(e, Op::ReduceSum, e.input(0).apply(Op::Abs)));
}

void reduce_squares(Expansion& e) {
  const Term sum = reduce_alike(e, Op::ReduceSum, e.input(0) * e.input(0));
  e.result(e.node().op == Op::ReduceL2 ? sum.apply(Op::Sqrt) : sum);
}

void reduce_log_sum_exp(Expansion& e) {
  const Term x = e.input(0);
  ir::Attributes keeping = e.attributes();
  keeping.set("keepdims", 1);
  // A finite shift, so that a row of infinities gives an infinity and not NaN.
  const Limits finite = limits_of(x.dtype());
  const Term peak = min(max(x.apply(Op::ReduceMax, {e.input(1)}, keeping), x.scalar(finite.lowest)),
                        x.scalar(finite.highest));
  const Term sum = reduce_alike(e, Op::ReduceSum, (x - peak).apply(Op::Exp)).apply(Op::Log);
  e.result(sum + reduce_alike(e, Op::ReduceMax, peak));
}

constexpr Definition kExpansions[] = {
    expanded(Op::LayerNormalization, layer_norm),
    expanded(Op::RMSNormalization, rms_norm),
    expanded(Op::InstanceNormalization, instance_norm),
    expanded(Op::BatchNormalization, batch_norm),
    expanded(Op::Softmax, softmax),
    expanded(Op::LogSoftmax, softmax),
    expanded(Op::GlobalAveragePool, global_pool<Op::ReduceMean>),
    expanded(Op::GlobalMaxPool, global_pool<Op::ReduceMax>),
    expanded(Op::ReduceL1, reduce_l1),
    expanded(Op::ReduceL2, reduce_squares),
    expanded(Op::ReduceSumSquare, reduce_squares),
    expanded(Op::ReduceLogSumExp, reduce_log_sum_exp),
};

}  // namespace

std::span<const Definition> normalization_expansions() { return kExpansions; }

}  // namespace narrowcast::ops
