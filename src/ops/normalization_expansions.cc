#include "base/errors.h"
#include "formats/elements.h"
#include "ops/checks.h"
#include "ops/expansion.h"
#include "ops/general_reduction.h"
#include "ops/registry.h"
#include "ops/shaping.h"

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

void group_norm(Expansion& e) {
  const Term x = e.input(0);
  const Term groups = x.ints({count_attribute(e.attributes(), "num_groups", 0)});
  const Term members = x.size_along(1) / groups * product_of(sizes_of(x, 2));
  const Term rows = with_sizes(x, {x.size_along(0), groups, members});
  const Term centred = rows - reduce(Op::ReduceMean, rows, x.ints({-1}));
  const Term normal = centred / root_mean_square(e, centred, x.ints({-1}));
  const Term scaled = with_sizes(normal, {sizes_of(x)}) * e.input(1).along_channels_of(x);
  e.result(scaled + e.input(2).along_channels_of(x));
}

// With the batch's own statistics, which also move the running ones.
void batch_norm_in_training(Expansion& e) {
  const Term x = e.input(0);
  const auto vector = [&](size_t index) {
    return e.input(index).cast(x.dtype()).along_channels_of(x);
  };
  const Term axes = concat({x.ints({0}), x.axes_from(2)}, 0);
  const Term mean = reduce(Op::ReduceMean, x, axes);
  const Term centred = x - mean;
  e.result(centred / root_mean_square(e, centred, axes) * vector(1) + vector(2));
  const double momentum = e.attributes().real("momentum", 0.9F);
  const auto moved = [&](Term running, Term current) {
    return running * momentum + current.reshaped({-1}).cast(running.dtype()) * (1 - momentum);
  };
  e.result(moved(e.input(3), mean));
  e.result(moved(e.input(4), reduce(Op::ReduceMean, centred * centred, axes)));
}

void batch_norm(Expansion& e) {
  if (e.attributes().flag("training_mode")) {
    batch_norm_in_training(e);
    return;
  }
  const Term x = e.input(0);
  const auto operand = [&](size_t index) { return e.input(index).cast(x.dtype()); };
  const Term deviation = (operand(4) + e.attributes().real("epsilon", 1e-5F)).apply(Op::Sqrt);
  const Term gain = (operand(1) / deviation).along_channels_of(x);
  const Term scaled = (x - operand(3).along_channels_of(x)) * gain;
  e.result(scaled + operand(2).along_channels_of(x));
}

void mean_variance_norm(Expansion& e) {
  const Term x = e.input(0);
  const auto* given = e.attributes().find<ir::Ints>("axes");
  const Term axes = x.ints(given ? *given : ir::Ints{0, 2, 3});
  const Term centred = x - x.apply(Op::ReduceMean, {axes});
  const Term deviation = (centred * centred).apply(Op::ReduceMean, {axes}).apply(Op::Sqrt);
  e.result(centred / (deviation + e.attributes().real("epsilon", 1e-9F)));
}

// Scaled by the largest element first, so that no square overflows or vanishes. Zeros stay zeros.
void lp_norm(Expansion& e) {
  const int64_t p = e.attributes().integer("p", 2);
  if (p != 1 && p != 2) fail("p is {}; expected 1 or 2", p);
  const Term x = e.input(0);
  const Term axes = x.ints({e.attributes().integer("axis", -1)});
  const auto over = [](Term a, Term b) {
    return a / where(b.apply(Op::Equal, {b.scalar(0)}), b.scalar(1), b);
  };
  const Term scaled = over(x, reduce(Op::ReduceMax, x.apply(Op::Abs), axes));
  e.result(over(scaled, reduce(p == 1 ? Op::ReduceL1 : Op::ReduceL2, scaled, axes)));
}

// An average pool of the squares along the channel axis, with that axis and the pixels swapped.
void local_response_norm(Expansion& e) {
  const Term x = e.input(0);
  const int64_t size = count_attribute(e.attributes(), "size", 0);
  const Term squares =
      with_sizes(x * x, {x.size_along(0), x.size_along(1), product_of(sizes_of(x, 2))});
  const ir::Attributes window{{"kernel_shape", ir::Ints{size}},
                              {"pads", ir::Ints{(size - 1) / 2, size / 2}},
                              {"count_include_pad", 1}};
  const Term means =
      squares.transposed({0, 2, 1}).apply(Op::AveragePool, {}, window).transposed({0, 2, 1});
  const Term base = with_sizes(means, {sizes_of(x)}) * e.attributes().real("alpha", 1e-4F) +
                    e.attributes().real("bias", 1);
  e.result(x * (base.apply(Op::Log) * -e.attributes().real("beta", 0.75F)).apply(Op::Exp));
}

void softmax(Expansion& e) {
  const Term x = e.input(0);
  const Term axes = x.ints({e.attributes().integer("axis", -1)});
  const Term shifted = x - reduce(Op::ReduceMax, x, axes);
  const Term powers = shifted.apply(Op::Exp);
  const Term total = reduce(Op::ReduceSum, powers, axes);
  if (e.node().op == Op::Softmax) {
    e.result(powers / total);
    return;
  }
  // Beside the peak's own 1, the small terms of a near certainty are lost. So they are summed
  // again.
  const Term others = reduce(Op::ReduceSum, powers - powers.apply(Op::Floor), axes);
  const Term has_one_peak = total.apply(Op::Less, {total.scalar(1.5)});
  e.result(shifted - where(has_one_peak, others, total + -1).apply(Op::Log1p));
}

template <Op Reduction>
void global_pool(Expansion& e) {
  e.result(reduce(Reduction, e.input(0), e.input(0).axes_from(2)));
}

void global_lp_pool(Expansion& e) {
  const Term x = e.input(0);
  const auto p = static_cast<double>(e.attributes().integer("p", 2));
  if (p < 1) fail("p must be at least 1, not {}", p);
  e.result(lp_root(reduce(Op::ReduceSum, lp_power(x, p), x.axes_from(2)), p));
}

// `op` over the axes of the Reduce node that is being expanded.
Term reduce_alike(const Expansion& e, Op op, Term x) {
  return x.apply(op, {e.input(1)}, e.attributes());
}

void reduce_l1(Expansion& e) {
  e.result(reduce_alike(e, Op::ReduceSum, e.input(0).apply(Op::Abs)));
}

void reduce_log_sum(Expansion& e) {
  e.result(reduce_alike(e, Op::ReduceSum, e.input(0)).apply(Op::Log));
}

void reduce_squares(Expansion& e) {
  e.result(reduce_alike(e, Op::ReduceSum, e.input(0) * e.input(0)));
}

// The norm of integers may fit their type where its square does not.
void reduce_l2(Expansion& e) {
  const DType dtype = e.input(0).dtype();
  const Term x = is_float(dtype) ? e.input(0) : e.input(0).cast(DType::kF64);
  e.result(reduce_alike(e, Op::ReduceSum, x * x).apply(Op::Sqrt).cast(dtype));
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

// log(exp(a) + exp(b)), also where both are the same infinity.
Term add_logarithms(Term a, Term b) {
  const Term gap = where(a.apply(Op::Equal, {b}), a.scalar(0), (a - b).apply(Op::Abs));
  return max(a, b) + gap.apply(Op::Neg).apply(Op::Exp).apply(Op::Log1p);
}

// A Loop whose every step doubles the stretch that each element sums up. No one shift would suit
// all the prefixes.
void log_cumulative_sum_exp(Expansion& e) {
  const Term x = e.input(0);
  const int64_t axis = e.attributes().integer("axis", 0);
  const Term length = x.size_along(axis);
  const auto is_short = [&](Term stretch) { return as_scalar(stretch.apply(Op::Less, {length})); };
  Builder& builder = e.builder();
  const Term one = x.ints({1});
  ir::Node loop{.op = Op::Loop, .inputs = {kAbsent, is_short(one).id, x.id, one.id}};
  ValueIds formals(4);
  for (ValueId& formal : formals) formal = builder.module().add({});
  builder.type_loop_inputs(loop, formals);
  loop.bodies.push_back(builder.body(formals, [&]() -> ValueIds {
    const Term sums{&builder, formals[2]};
    const Term stretch{&builder, formals[3]};
    const Term earlier = sums.padded(axis, stretch, stretch * -1, -INFINITY);
    const Term doubled = stretch * 2;
    return {is_short(doubled).id, add_logarithms(sums, earlier).id, doubled.id};
  }));
  e.result(with_sizes({&builder, builder.add(std::move(loop), 1)[0]}, {sizes_of(x)}));
}

constexpr Definition kNormalizationExpansions[] = {
    expanded(Op::LayerNormalization, layer_norm),
    expanded(Op::RMSNormalization, rms_norm),
    expanded(Op::InstanceNormalization, instance_norm),
    expanded(Op::BatchNormalization, batch_norm),
    expanded(Op::GroupNormalization, group_norm),
    expanded(Op::MeanVarianceNormalization, mean_variance_norm),
    expanded(Op::LpNormalization, lp_norm),
    expanded(Op::LRN, local_response_norm),
    expanded(Op::Softmax, softmax),
    expanded(Op::LogSoftmax, softmax),
    expanded(Op::GlobalAveragePool, global_pool<Op::ReduceMean>),
    expanded(Op::GlobalMaxPool, global_pool<Op::ReduceMax>),
    expanded(Op::GlobalLpPool, global_lp_pool),
    expanded(Op::LogCumSumExp, log_cumulative_sum_exp),
    expanded(Op::ReduceLogSum, reduce_log_sum),
    expanded(Op::ReduceL1, reduce_l1),
    expanded(Op::ReduceL2, reduce_l2),
    expanded(Op::ReduceSumSquare, reduce_squares),
    expanded(Op::ReduceLogSumExp, reduce_log_sum_exp),
};

}  // namespace

std::span<const Definition> normalization_expansions() { return kNormalizationExpansions; }

}  // namespace narrowcast::ops
