#pragma once

#include "ops/query.h"

namespace narrowcast::ops {

using ir::kAbsent;
using ir::ValueId;
using ir::ValueIds;

/// Appends nodes to a graph, and infers the type of each value that they define.
class Builder {
 public:
  /// Appends to the module's main graph.
  explicit Builder(ir::Module& module) : module_(module), graph_(&module.graph) {}

  ir::Module& module() const { return module_; }

  /// Declares an input or an output of the module.
  ValueId add_input(const Port& port);
  void add_output(std::string name, ValueId value);

  ValueId add(Op op, ValueIds inputs, ir::Attributes attributes = {});
  /// Appends `node` with `count` new results.
  ValueIds add(ir::Node node, size_t count);
  /// Appends a node whose outputs are already in the module's table of values.
  void emit(ir::Node node);

  ValueId constant(Tensor tensor, std::string name = {});
  ValueId ints(const ir::Ints& values);
  ValueId scalar(double value, DType dtype);
  /// `value` itself if it has that type already.
  ValueId cast(ValueId value, DType dtype);

  /// A graph for an If or a Loop: it takes `inputs`, holds the nodes that `build` adds, and
  /// returns what `build` returns.
  ir::Graph body(ValueIds inputs, FunctionRef<ValueIds()> build);
  /// Gives the inputs of a Loop's body the types that follow from the Loop's operands.
  void type_loop_inputs(const ir::Node& loop, const ValueIds& body_inputs);

  /// The types of `node`'s outputs. Inside a body, shapes that do not fit make them unknown and
  /// are no error: exporters leave branches that can never run with the shapes around them.
  std::vector<ir::Type> infer(const ir::Node& node);

  /// Nodes added from now on, with no origin of their own, get this one.
  void set_origin(std::string origin) { origin_ = std::move(origin); }

 protected:
  ir::Graph& graph() const { return *graph_; }

 private:
  std::vector<ir::Type> infer_by_rule(const ir::Node& node, bool with_shapes);
  std::vector<ir::Type> infer_by_expansion(const ir::Node& node);

  ir::Module& module_;
  ir::Graph* graph_;
  bool in_body_ = false;
  std::string origin_;
};

}  // namespace narrowcast::ops
