#include <cmath>

#include "passes/matching.h"
#include "repairs/rules.h"

namespace narrowcast::repairs {
namespace {

struct Softmax {
  ValueId logits;
  int64_t axis;
};

// A Softmax, or exp(x) / sum(exp(x)) along one axis.
std::optional<Softmax> match_softmax(const Rewriter& rw, const Node* node) {
  if (!node) return std::nullopt;
  if (node->op == Op::Softmax) {
    return Softmax{node->inputs[0], node->attributes.integer("axis", -1)};
  }
  if (node->op != Op::Div) return std::nullopt;
  const Node* power = rw.producer(node->inputs[0], Op::Exp);
  const Node* sum = rw.producer(node->inputs[1], Op::ReduceSum);
  const Node* summed = sum ? rw.producer(sum->inputs[0], Op::Exp) : nullptr;
  if (!power || !summed || summed->inputs != power->inputs ||
      !sum->attributes.flag("keepdims", true)) {
    return std::nullopt;
  }
  const std::optional<ir::Ints> axes = axes_of(rw.module(), *sum);
  if (!axes || axes->size() != 1) return std::nullopt;
  return Softmax{power->inputs[0], axes->front()};
}

// True if the operand of `log` came near enough to zero to lose digits.
bool reads_tiny_values(const Ranges& ranges, const Node& log) {
  return ranges[log.output()].low < std::log(ranges.smallest_normal());
}

}  // namespace

Term use_softplus(Rewriter& rw, const Ranges& ranges, const Node& node) {
  if (node.op != Op::Log) return {};
  const auto sum = passes::split_scalar(rw, rw.producer(node.inputs[0], Op::Add));
  const Node* power = sum && sum->second == 1 ? rw.producer(sum->first, Op::Exp) : nullptr;
  if (!power || ranges.fits_exponential(power->output())) return {};
  return Term{&rw, power->inputs[0]}.apply(Op::Softplus);
}

Term use_softmax(Rewriter& rw, const Ranges& ranges, const Node& node) {
  if (node.op != Op::Div) return {};
  const std::optional<Softmax> softmax = match_softmax(rw, &node);
  if (!softmax || (ranges.fits_exponential(node.inputs[0]) && ranges.fits(node.inputs[1]))) {
    return {};
  }
  return Term{&rw, softmax->logits}.apply(Op::Softmax, {}, {{"axis", softmax->axis}});
}

Term use_log_softmax(Rewriter& rw, const Ranges& ranges, const Node& node) {
  if (node.op != Op::Log || !reads_tiny_values(ranges, node)) return {};
  const std::optional<Softmax> softmax = match_softmax(rw, rw.producer(node.inputs[0]));
  // Where even the reference underflows, its result is -inf, and LogSoftmax's would not be.
  if (!softmax || !ranges[node.output()].all_finite) return {};
  return Term{&rw, softmax->logits}.apply(Op::LogSoftmax, {}, {{"axis", softmax->axis}});
}

Term use_log_sum_exp(Rewriter& rw, const Ranges& ranges, const Node& node) {
  if (node.op != Op::Log) return {};
  const Node* sum = rw.producer(node.inputs[0], Op::ReduceSum);
  const Node* power = sum ? rw.producer(sum->inputs[0], Op::Exp) : nullptr;
  if (!power || !axes_of(rw.module(), *sum)) return {};
  if (ranges.fits_exponential(power->output()) && ranges.fits(sum->output()) &&
      !reads_tiny_values(ranges, node)) {
    return {};
  }
  return reduce_like(rw, *sum, Op::ReduceLogSumExp, power->inputs[0]);
}

}  // namespace narrowcast::repairs
