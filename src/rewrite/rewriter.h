#pragma once

#include <map>

#include "ops/builder.h"

namespace narrowcast {

using ir::kAbsent;
using ir::Module;
using ir::Node;
using ir::Op;
using ir::ValueId;
using ir::ValueIds;

/// Rebuilds a module node by node, in order, and infers types afresh as it goes. A rule matches
/// backwards from the node at hand through what has been rebuilt so far; the nodes that it makes
/// useless stay until dead-code elimination.
class Rewriter : public ops::Builder {
 public:
  /// Returns true once it has defined or replaced each of the node's outputs. Otherwise the node
  /// is kept, with any edits, and its bodies are rewritten.
  using Rule = FunctionRef<bool(Rewriter&, Node&)>;
  /// Returns the value that a graph should return in place of `value`.
  using OutputRule = FunctionRef<ValueId(Rewriter&, ValueId value, ValueId original, bool main)>;

  /// True if `rule` replaced any node.
  static bool apply(Module& module, Rule rule);
  static bool apply(Module& module, Rule rule, OutputRule output_rule);

  /// The node that defines `value`, if it is an `op`.
  const Node* producer(ValueId value, Op op) const;
  const Node* producer(ValueId value) const;
  /// The same, but only if `value` is read once and the node is in the current graph, so that
  /// absorbing it repeats no work.
  const Node* sole_producer(ValueId value, Op op) const;
  const Node* sole_producer(ValueId value) const;
  int uses(ValueId value) const;

  /// Makes later readers of `old` read `value`.
  void replace(ValueId old, ValueId value);
  /// Makes `target` hold `value`, which the current rule must not read afterwards.
  void define(ValueId target, ValueId value);
  /// Takes the nodes out of `body`, rewrites them into the current graph, and returns its outputs.
  ValueIds splice(ir::Graph& body);

  /// What `make` returns, made once for each `key` in this graph or one around it.
  ValueIds once(const ir::Ints& key, FunctionRef<ValueIds()> make);
  /// `value` as `dtype`, through one Cast however often it is asked for.
  ValueId as(ValueId value, DType dtype);

 private:
  struct Fact {
    const Node* producer = nullptr;
    const ir::Graph* graph = nullptr;
    int uses = 0;
    ValueId replacement = kAbsent;
  };

  Rewriter(Module& module, Rule rule, OutputRule output_rule);
  Fact& fact(ValueId value);
  ValueId current(ValueId value);
  void visit(Node& node);
  void note_nodes_from(size_t first);
  ValueIds rebuild(ir::Graph& source, bool main);

  Rule rule_;
  OutputRule output_rule_;
  std::vector<Fact> facts_;
  std::vector<std::map<ir::Ints, ValueIds>> scopes_;
  ValueId first_fresh_ = 0;
  bool changed_ = false;
};

}  // namespace narrowcast
