#include "backends/cpu/chain_groups.h"

#include <algorithm>

#include "kernels/chain.h"

namespace narrowcast::cpu {
namespace {

// True if `part` is known to be broadcast on its way to `whole`, so that a chain would compute
// each of its elements many times.
bool is_repeated(const Module& module, ValueId part, ValueId whole) {
  const std::optional<Shape>& small = module.shape(part);
  const std::optional<Shape>& large = module.shape(whole);
  const auto extent = [](const Shape& shape) {
    return shape.size() - std::ranges::count(shape, 1);
  };
  return small && large && extent(*small) < extent(*large);
}

// Assigns each elementwise node to a chain, named by the chain's result. A node joins the chain
// that holds all of its readers, so only a chain's last result is ever stored.
class Grouping {
 public:
  Grouping(const Module& module, FunctionRef<bool(const Node&)> joins)
      : module_(module),
        joins_(joins),
        chain_(module.values.size(), kAbsent),
        readers_(module.values.size(), kNoReader),
        slots_(module.values.size()) {
    walk(module.graph);
  }

  ValueId chain_of(ValueId result) const { return result == kAbsent ? kAbsent : chain_[result]; }

 private:
  static constexpr ValueId kNoReader = -2;

  void read_by(ValueId value, ValueId chain) {
    readers_[value] = readers_[value] == kNoReader || readers_[value] == chain ? chain : kAbsent;
  }

  void walk(const ir::Graph& graph) {
    for (const ValueId output : graph.outputs) read_by(output, kAbsent);
    for (size_t index = graph.nodes.size(); index-- > 0;) {
      const Node& node = graph.nodes[index];
      for (const ir::Graph& body : node.bodies) walk(body);
      const ValueId chain = joins_(node) ? assign(node) : kAbsent;
      ir::for_each_use(node, [&](ValueId input) { read_by(input, chain); });
    }
  }

  ValueId assign(const Node& node) {
    const ValueId result = node.output();
    ValueId chain = readers_[result];
    // The result's slot is counted already, as an operand of its readers.
    if (chain < 0 || slots_[chain] + node.inputs.size() > kernels::Chain::kMostSlots ||
        is_repeated(module_, result, chain)) {
      chain = result;
      slots_[chain] = 1;
    }
    slots_[chain] += node.inputs.size();
    return chain_[result] = chain;
  }

  const Module& module_;
  FunctionRef<bool(const Node&)> joins_;
  ValueIds chain_;
  ValueIds readers_;  // The one chain that reads a value, or kAbsent if anything else does.
  std::vector<size_t> slots_;
};

Node make_chain(const std::vector<Node>& members,
                FunctionRef<std::any(std::span<const Link>)> make_plan) {
  ValueIds slots;
  const auto slot_of = [&](ValueId value) -> size_t {
    return std::ranges::find(slots, value) - slots.begin();
  };
  for (const Node& member : members) {
    for (const ValueId input : member.inputs) {
      const auto defines = [&](const Node& other) { return other.output() == input; };
      if (slot_of(input) == slots.size() && std::ranges::none_of(members, defines)) {
        slots.push_back(input);
      }
    }
  }
  Node fused{.op = Op::FusedChain, .inputs = slots, .outputs = members.back().outputs};
  std::vector<Link> links;
  for (const Node& member : members) {
    links.push_back({member});
    for (size_t i = 0; i < 3; ++i)
      links.back().slots[i] = slot_of(member.inputs[std::min(i, member.inputs.size() - 1)]);
    slots.push_back(member.output());
  }
  fused.plan = make_plan(links);
  return fused;
}

}  // namespace

void fuse_groups(Module& module, FunctionRef<bool(const Node&)> joins,
                 FunctionRef<std::any(std::span<const Link>)> make_plan) {
  const Grouping grouping(module, joins);
  std::map<ValueId, std::vector<Node>> members;
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    const ValueId chain = grouping.chain_of(node.output());
    if (chain == kAbsent) return false;
    members[chain].push_back(node);
    if (chain == node.output()) rw.emit(make_chain(members.extract(chain).mapped(), make_plan));
    return true;
  });
}

}  // namespace narrowcast::cpu
