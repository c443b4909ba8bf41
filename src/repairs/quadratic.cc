#include "repairs/quadratic.h"

#include <cmath>

#include "tensor/reader.h"

namespace narrowcast::repairs {
namespace {

ValueId squared_by(const Rewriter& rw, const Node& node) {
  return node.op == Op::ReduceSumSquare ? node.inputs[0] : base_of_square(rw, &node);
}

// The operands that scale `node`'s result by a factor if all of them are scaled by it.
ValueIds terms_of(const Rewriter& rw, const Node& node) {
  if (node.op == Op::Add || node.op == Op::Sub || node.op == Op::Max || node.op == Op::Clip) {
    ValueIds terms = node.inputs;
    std::erase(terms, kAbsent);
    return terms;
  }
  if (node.op == Op::ReduceSum || node.op == Op::ReduceMean || node.op == Op::GlobalAveragePool ||
      node.op == Op::Relu || rearranges(node)) {
    return {node.inputs[0]};
  }
  const std::optional<Scaled> scaled = match_scaling(rw, &node);
  return scaled ? ValueIds{scaled->operand} : ValueIds{};
}

Term rescale(Rewriter& rw, const Node& node, double scale) {
  ValueIds inputs = node.inputs;
  if (const ValueId base = squared_by(rw, node); base != kAbsent) {
    std::ranges::replace(inputs, base, times(rw, base, scale).id);
    return repeat(rw, node, inputs);
  }
  for (const ValueId term : terms_of(rw, node)) {
    const Term scaled = rw.module().constant(term) ? times(rw, term, scale * scale)
                                                   : rescale(rw, *rw.producer(term), scale);
    std::ranges::replace(inputs, term, scaled.id);
  }
  return repeat(rw, node, inputs);
}

}  // namespace

std::optional<Quadratic> Quadratic::match(const Rewriter& rw, const Ranges& ranges,
                                          const Node* node) {
  if (!node) return std::nullopt;
  Quadratic quadratic(*node);
  if (!quadratic.survey(rw, ranges, node, 0) || quadratic.bases_.empty()) return std::nullopt;
  return quadratic;
}

bool Quadratic::survey(const Rewriter& rw, const Ranges& ranges, const Node* node, int depth) {
  constexpr int kMostDepth = 10;
  if (!node || depth == kMostDepth) return false;
  peak_ = std::max(peak_, ranges.peak(node->output()));
  if (const ValueId base = squared_by(rw, *node); base != kAbsent) {
    bases_.push_back(base);
    return true;
  }
  const ValueIds terms = terms_of(rw, *node);
  for (const ValueId term : terms) {
    const Tensor* constant = rw.module().constant(term);
    if (constant ? constant->size() != 1 : !survey(rw, ranges, rw.producer(term), depth + 1)) {
      return false;
    }
    const double size = constant ? std::abs(scalar_of<double>(*constant)) : 0;
    if (size != 0 && (epsilon_ == 0 || size < epsilon_)) epsilon_ = size;
  }
  return !terms.empty();
}

bool Quadratic::is_hazard(const Ranges& ranges) const {
  return (!ranges.has_room_for(peak_) || ranges.loses(epsilon_)) &&
         std::ranges::all_of(bases_, [&](ValueId base) { return ranges.fits(base); });
}

Term Quadratic::rescaled(Rewriter& rw, double scale) const { return rescale(rw, *last_, scale); }

}  // namespace narrowcast::repairs
