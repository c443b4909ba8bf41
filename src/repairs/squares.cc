#include <cmath>

#include "passes/passes.h"
#include "repairs/quadratic.h"
#include "repairs/range_safe.h"
#include "repairs/rules.h"

namespace narrowcast::repairs {
namespace {

// For square(x) / n with a constant n, x. Otherwise kAbsent.
ValueId base_of_quotient(const Rewriter& rw, const Node& node) {
  if (node.op != Op::Div || !rw.module().constant(node.inputs[1])) return kAbsent;
  return base_of_square(rw, rw.producer(node.inputs[0]));
}

Term divide_first(Rewriter& rw, const Node& quotient, ValueId base) {
  const Term x{&rw, base};
  return repeat_on(rw, quotient, x) * x;
}

}  // namespace

std::vector<Repair> divide_before_squaring(Module& module) {
  std::vector<Repair> repairs;
  const bool changed = Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    const ValueId base = base_of_quotient(rw, node);
    if (rw.module().dtype(base) != DType::kF16) return false;
    repairs.push_back({module.values[node.output()].name, "divides before squaring"});
    rw.define(node.output(), divide_first(rw, node, base).id);
    return true;
  });
  if (changed) passes::eliminate_dead_code(module);
  return repairs;
}

Term scale_before_squaring(Rewriter& rw, const Ranges& ranges, const Node& node) {
  if (!ranges.fits(node.output())) return {};
  if (const ValueId base = base_of_quotient(rw, node); base != kAbsent) {
    return ranges.fits(node.inputs[0]) ? Term{} : divide_first(rw, node, base);
  }
  const std::optional<Scaled> scaled = match_scaling(rw, &node);
  if (!scaled || ranges.fits(scaled->operand)) return {};
  const Term x{&rw, base_of_square(rw, rw.producer(scaled->operand))};
  return x ? x * scaled->factor * x : Term{};
}

Term rescale_under_root(Rewriter& rw, const Ranges& ranges, const Node& node) {
  const std::optional<Root> root = match_root(rw, &node);
  if (!root || !ranges.fits(node.output())) return {};
  const std::optional<Quadratic> radicand =
      Quadratic::match(rw, ranges, rw.producer(root->radicand));
  if (!radicand || !radicand->is_hazard(ranges)) return {};
  const double scale = ranges.scale_for(radicand->peak(), 2);
  if (!ranges.holds(radicand->epsilon() * scale * scale) || !ranges.holds(scale) ||
      !ranges.holds(1 / scale)) {
    return {};
  }
  return repeat_on(rw, node, radicand->rescaled(rw, scale)) * (root->inverse ? scale : 1 / scale);
}

Term rescale_squares(Rewriter& rw, const Ranges& ranges, const Node& node) {
  if (!ranges.fits(node.output()) ||
      std::ranges::all_of(node.inputs, [&](ValueId input) { return ranges.fits(input); })) {
    return {};
  }
  const std::optional<Quadratic> quadratic = Quadratic::match(rw, ranges, &node);
  if (!quadratic || !quadratic->is_hazard(ranges)) return {};
  const double scale = ranges.scale_for(quadratic->peak(), 2);
  const double undo = 1 / (scale * scale);
  if (!ranges.holds(quadratic->epsilon() / undo) || !ranges.holds(undo)) return {};
  return quadratic->rescaled(rw, scale) * undo;
}

}  // namespace narrowcast::repairs
