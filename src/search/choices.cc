#include "search/choices.h"

#include <cmath>

#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::search {
namespace {

// How many of a TopK's first indices `reader` can see.
int64_t ranks_read_by(const ir::Module& module, const ir::Node& reader, const ir::Node& top_k) {
  const auto single = [&](size_t operand) -> std::optional<int64_t> {
    const Tensor* constant = module.constant(reader.input(operand));
    if (!constant || constant->size() != 1) return std::nullopt;
    return scalar_of<int64_t>(*constant);
  };
  const auto is_ranked_axis = [&](std::optional<int64_t> axis) {
    const int64_t ranked = top_k.attributes.integer("axis", -1);
    const std::optional<int64_t> rank = module.rank(top_k.inputs[0]);
    return axis && (rank ? (*axis - ranked) % *rank == 0 : *axis == ranked);
  };
  int64_t count = 0;
  if (reader.input(0) != top_k.output(1)) return INT64_MAX;
  if (reader.op == ir::Op::Slice && is_ranked_axis(reader.input(3) == ir::kAbsent ? 0 : single(3)))
    count = single(2).value_or(0);
  if (reader.op == ir::Op::Gather && is_ranked_axis(reader.attributes.integer("axis", 0)))
    count = single(1).value_or(-1) + 1;
  return count > 0 ? count : INT64_MAX;
}

// A sort is a TopK of all scores, of which the model then takes the first few.
int64_t ranks_read(const ir::Module& module, const ir::Node& top_k) {
  const ir::ValueId indices = top_k.output(1);
  if (indices == ir::kAbsent || std::ranges::count(module.graph.outputs, indices) > 0)
    return INT64_MAX;
  int64_t most = 0;
  ir::for_each_node(module.graph, [&](const ir::Node& reader) {
    if (std::ranges::count(reader.inputs, indices) > 0)
      most = std::max(most, ranks_read_by(module, reader, top_k));
  });
  return most;
}

}  // namespace

std::optional<Choice> choice_made_by(const ir::Module& module, const ir::Node& node) {
  using enum ir::Op;
  const ir::Attributes& attributes = node.attributes;
  if (node.op == ArgMax || node.op == ArgMin)
    return Choice{attributes.integer("axis", 0), 1, node.op == ArgMax};
  if (node.op == Hardmax) return Choice{attributes.integer("axis", -1)};
  if (node.op != TopK) return std::nullopt;
  // Its values alone make no jump.
  const int64_t most = ranks_read(module, node);
  if (most == 0) return std::nullopt;
  return Choice{attributes.integer("axis", -1), most, attributes.integer("largest", 1) != 0};
}

std::vector<double> Choice::leads(const Tensor& scores, const Tensor& reference,
                                  int64_t count) const {
  const int64_t resolved = resolve_axis(axis, reference.rank());
  const int64_t length = reference.shape()[resolved];
  const int64_t apart = reference.shape().from(resolved + 1).elements();
  std::vector<double> leads(reference.size());
  if (count < 1 || count >= length) return leads;
  const std::vector<double> values = scores.to_vector<double>();
  std::vector<double> ranks = reference.to_vector<double>();
  for (double& x : ranks) x = std::isnan(x) ? INFINITY : picks_largest ? -x : x;
  const auto rank_of = [&](int64_t index) { return ranks[index]; };
  std::vector<int64_t> order(length);
  for (int64_t run = 0; run < reference.size() / length; ++run) {
    for (int64_t i = 0; i < length; ++i)
      order[i] = (((run / apart * length) + i) * apart) + (run % apart);
    const auto runner_up = order.begin() + count;
    std::ranges::nth_element(order, runner_up, {}, rank_of);
    const int64_t last = *std::ranges::max_element(order.begin(), runner_up, {}, rank_of);
    // A masked runner-up is out of reach.
    if (std::isfinite(ranks[last] - ranks[*runner_up]))
      leads[last] = values[last] - values[*runner_up];
  }
  return leads;
}

}  // namespace narrowcast::search
