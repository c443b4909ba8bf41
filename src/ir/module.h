#pragma once

#include <any>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "ir/attributes.h"
#include "ir/op.h"
#include "narrowcast/port.h"

namespace narrowcast::ir {

/// An index into Module::values. Passes keep ids, so one names the same value before and after.
using ValueId = int32_t;
using ValueIds = std::vector<ValueId>;
/// An optional operand or result that is left out.
inline constexpr ValueId kAbsent = -1;

/// What is known of a tensor before the model runs.
struct Type {
  DType dtype = DType::kNone;
  /// Absent where even the rank is unknown. For a sequence, what its tensors have in common.
  std::optional<Shape> shape;
};

struct Value {
  /// The user's name for it, if it has one. Export makes names unique.
  std::string name;
  Type type;
  /// Constants belong to no graph and are visible in all.
  Tensor constant;
};

struct Graph;

struct Node {
  Op op = Op::Identity;
  ValueIds inputs;
  ValueIds outputs;
  Attributes attributes;
  /// If: then and else. Loop: the body. They read outer values by id.
  std::vector<Graph> bodies;
  std::string name;
  /// How messages name the node of the user's model that this one is, or was derived from.
  std::string origin;
  /// A back end's own data for a fused node, such as its weights and epilogue.
  std::any plan;

  ValueId input(size_t index) const { return index < inputs.size() ? inputs[index] : kAbsent; }
  ValueId output(size_t index = 0) const {
    return index < outputs.size() ? outputs[index] : kAbsent;
  }
};

/// Nodes in an order in which they can run. Appending one leaves references to others valid.
struct Graph {
  ValueIds inputs;
  ValueIds outputs;
  std::deque<Node> nodes;
  /// The output shapes that the file declares for a body. A Loop that runs zero times needs them.
  std::vector<std::optional<Shape>> declared_shapes;

  std::optional<Shape> declared_shape(size_t output) const {
    return output < declared_shapes.size() ? declared_shapes[output] : std::nullopt;
  }
};

/// The parts of an ONNX file that do not bear on its results but must survive conversion.
struct Metadata {
  std::string graph_name;
  std::string documentation;
  std::string domain;
  int64_t version = 0;
  std::string producer;
  std::vector<std::pair<std::string, std::string>> properties;
  /// By a node's name, the module of the user's program that its exporter recorded for it.
  std::map<std::string, std::string> scopes;
  /// The files that it was read from, and the size of the external data among them.
  std::vector<std::string> files;
  int64_t external_bytes = 0;
  /// The weights that the file also lists as inputs, so that a caller may replace them.
  std::vector<std::pair<Port, ValueId>> overridable;
  /// Otherwise they are written as plain weights, as a pass may have folded them into others.
  bool writes_overridable = false;
  /// Such as "1.0.0", for a module that was read from a TOSA file.
  std::string tosa_version;
};

/// State that a TOSA graph keeps from one run to the next.
struct Variable {
  std::string name;
  /// A constant, which a session swaps for the value that the last run left.
  ValueId before = kAbsent;
  ValueId after = kAbsent;
};

/// A whole model. Copies share their constants' storage, so they are cheap.
struct Module {
  std::deque<Value> values;
  Graph graph;
  /// One for each of graph.inputs and graph.outputs.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  int64_t opset = 0;
  Metadata metadata;
  std::vector<Variable> variables;
  /// Whether fp8 values are floats, which precise mode widens like any other. In ONNX they are
  /// quantised codes, which round in every mode.
  bool fp8_is_float = false;

  /// The file's format, for api/ to ask. Lower layers test the property that they depend on.
  bool is_tosa() const { return !metadata.tosa_version.empty(); }

  ValueId add(Value value);
  ValueId add_constant(Tensor tensor, std::string name = {});

  DType dtype(ValueId id) const { return id == kAbsent ? DType::kNone : values[id].type.dtype; }
  const std::optional<Shape>& shape(ValueId id) const { return values[id].type.shape; }
  std::optional<int64_t> rank(ValueId id) const;
  /// Null unless `id` is a constant.
  const Tensor* constant(ValueId id) const;
};

/// Visits each node of `graph` and of the graphs inside it, a node before its bodies.
void for_each_node(const Graph& graph, FunctionRef<void(const Node&)> visit);

/// Visits each value that `node` or the graphs inside it read, once for each read.
void for_each_use(const Node& node, FunctionRef<void(ValueId)> visit);

/// How often each value is read, by nodes or as the output of a graph.
std::vector<int> count_uses(const Module& module);

/// The node that makes each value, in whichever graph, or null.
std::vector<const Node*> find_producers(const Module& module);

}  // namespace narrowcast::ir
