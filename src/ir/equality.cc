#include "ir/equality.h"

#include <algorithm>

namespace narrowcast::ir {
namespace {

class Comparison {
 public:
  Comparison(const Module& first, const Module& second)
      : first_(first), second_(second), partner_(first.values.size(), kAbsent) {}

  bool same(const Graph& a, const Graph& b) {
    return pair_up(a.inputs, b.inputs) && all_same(a.nodes, b.nodes) &&
           all_same(a.outputs, b.outputs);
  }

 private:
  template <class Range>
  bool all_same(const Range& a, const Range& b) {
    return std::ranges::equal(a, b,
                              [this](const auto& x, const auto& y) { return this->same(x, y); });
  }

  bool same(const Node& a, const Node& b) {
    return a.op == b.op && a.attributes == b.attributes && all_same(a.inputs, b.inputs) &&
           all_same(a.bodies, b.bodies) && pair_up(a.outputs, b.outputs);
  }

  bool same(ValueId a, ValueId b) const {
    if (a == kAbsent || b == kAbsent) return a == b;
    const Tensor* constant = first_.constant(a);
    return constant ? *constant == second_.values[b].constant : partner_[a] == b;
  }

  bool pair_up(const ValueIds& a, const ValueIds& b) {
    return std::ranges::equal(a, b, [this](ValueId x, ValueId y) {
      if (x != kAbsent) partner_[x] = y;
      return first_.dtype(x) == second_.dtype(y);
    });
  }

  const Module& first_;
  const Module& second_;
  ValueIds partner_;
};

}  // namespace

bool equivalent(const Module& first, const Module& second) {
  return first.inputs == second.inputs &&
         std::ranges::equal(first.outputs, second.outputs, {}, &Port::name, &Port::name) &&
         Comparison(first, second).same(first.graph, second.graph);
}

}  // namespace narrowcast::ir
