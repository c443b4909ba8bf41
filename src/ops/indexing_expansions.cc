#include "base/errors.h"
#include "ops/checks.h"
#include "ops/registry.h"
#include "ops/shaping.h"

namespace narrowcast::ops {
namespace {

void compress(Expansion& e) {
  Term x = e.input(0);
  if (!e.attributes().has("axis")) x = with_sizes(x, {product_of(sizes_of(x))});
  const Term chosen = e.input(1).with_rank(1).apply(Op::NonZero).squeezed({0});
  e.result(x.apply(Op::Gather, {chosen}, {{"axis", e.attributes().integer("axis", 0)}}));
}

void one_hot(Expansion& e) {
  const Term values = e.input(2);
  fitted_shape({e.node(), e.builder().module()}, 2, {2}, "the values");
  const int64_t axis = e.attributes().integer("axis", -1);
  const Term given = e.input(0).cast(DType::kI64).unsqueezed({axis});
  const Term depth = as_scalar(e.input(1).cast(DType::kI64));
  const Term indices = where(given.apply(Op::Less, {depth.scalar(0)}), given + depth, given);
  const Term is_hot = indices.apply(Op::Equal, {along(count_up_to(depth), axis, given)});
  e.result(where(is_hot, values.slice(0, 1, 2), values.slice(0, 0, 1)));
}

void eye_like(Expansion& e) {
  const Term x = e.input(0).with_rank(2);
  const Term rows = count_up_to(x.size_along(0)).unsqueezed({1});
  const Term diagonal = rows + x.ints({e.attributes().integer("k", 0)});
  const Term is_one = diagonal.apply(Op::Equal, {count_up_to(x.size_along(1))});
  e.result(is_one.cast(e.attributes().dtype("dtype", x.dtype())));
}

void hardmax(Expansion& e) {
  const Term x = e.input(0);
  const ir::Attributes axis{{"axis", e.attributes().integer("axis", -1)}};
  const Term best = x.apply(Op::ArgMax, {}, axis);
  e.result(filled_like(x, x.scalar(0))
               .apply(Op::ScatterElements, {best, filled_like(best, x.scalar(1))}, axis));
}

void reverse_sequence(Expansion& e) {
  const int64_t time_axis = e.attributes().integer("time_axis", 0);
  const int64_t batch_axis = e.attributes().integer("batch_axis", 1);
  if (std::min(time_axis, batch_axis) != 0 || std::max(time_axis, batch_axis) != 1) {
    fail("one of time_axis and batch_axis must be 0, and the other 1");
  }
  const Term x = e.input(0);
  const Term batch = x.size_along(batch_axis);
  const Term times = count_up_to(x.size_along(time_axis)).unsqueezed({batch_axis, 2});
  const Term lengths = with_sizes(e.input(1), {batch}).unsqueezed({time_axis, 2});
  std::vector<Term> index(2);
  index[time_axis] = where(times.apply(Op::Less, {lengths}), lengths - times + -1, times);
  index[batch_axis] = filled_like(index[time_axis], count_up_to(batch).unsqueezed({time_axis, 2}));
  e.result(x.apply(Op::GatherND, {concat(index, 2)}));
}

void tensor_scatter(Expansion& e) {
  const Term cache = e.input(0);
  const Term update = e.input(1);
  const int64_t axis = e.attributes().integer("axis", -2);
  if (axis == 0 || (axis < 0 && axis + cache.rank().value_or(0) == 0)) {
    fail("axis {} is the batch's; expected that of the sequence", axis);
  }
  Term places = along(count_up_to(update.size_along(axis)), axis, cache);
  if (e.input(2)) places = places + along(e.input(2), 0, cache);
  if (choice(e.attributes(), "mode", {"linear", "circular"}) == "circular") {
    places = places.apply(Op::Mod, {cache.size_along(axis)});
  }
  e.result(
      cache.apply(Op::ScatterElements, {filled_like(update, places), update}, {{"axis", axis}}));
}

void negative_log_likelihood(Expansion& e, Term log_probabilities) {
  const Term one = log_probabilities.scalar(1);
  const Term zero = one.scalar(0);
  Term target = e.input(1).cast(DType::kI64);
  Term ignored;
  if (e.attributes().has("ignore_index")) {
    const Term mark = as_scalar(one.ints({e.attributes().integer("ignore_index", 0)}));
    ignored = target.apply(Op::Equal, {mark});
    target = where(ignored, target.scalar(0), target);
  }
  const auto counted = [&](Term x) { return ignored ? where(ignored, zero, x) : x; };
  const Term picked =
      log_probabilities.apply(Op::GatherElements, {target.unsqueezed({1})}, {{"axis", 1}});
  const Term weights =
      e.input(2) ? e.input(2).apply(Op::Gather, {target}) : filled_like(target, one);
  const Term loss = counted(picked.squeezed({1}).apply(Op::Neg) * weights);
  const auto total = [](Term x) { return x.apply(Op::ReduceSum, {}, {{"keepdims", 0}}); };
  const std::string_view reduction = choice(e.attributes(), "reduction", {"mean", "sum", "none"});
  if (reduction == "none") {
    e.result(loss);
  } else {
    e.result(reduction == "sum" ? total(loss) : total(loss) / total(counted(weights)));
  }
}

void likelihood_loss(Expansion& e) { negative_log_likelihood(e, e.input(0)); }

void cross_entropy_loss(Expansion& e) {
  const Term log_probabilities = e.input(0).apply(Op::LogSoftmax, {}, {{"axis", 1}});
  negative_log_likelihood(e, log_probabilities);
  e.result(log_probabilities);
}

constexpr Definition kIndexingExpansions[] = {
    expanded(Op::Compress, compress, Role::kMovement),
    expanded(Op::OneHot, one_hot),
    expanded(Op::EyeLike, eye_like, Role::kShape),
    expanded(Op::Hardmax, hardmax),
    expanded(Op::ReverseSequence, reverse_sequence, Role::kMovement),
    expanded(Op::TensorScatter, tensor_scatter, Role::kMovement),
    expanded(Op::NegativeLogLikelihoodLoss, likelihood_loss),
    expanded(Op::SoftmaxCrossEntropyLoss, cross_entropy_loss),
};

}  // namespace

std::span<const Definition> indexing_expansions() { return kIndexingExpansions; }

}  // namespace narrowcast::ops
