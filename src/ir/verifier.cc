#include "ir/verifier.h"

#include "base/errors.h"

namespace narrowcast::ir {
namespace {

class Verifier {
 public:
  explicit Verifier(const Module& module) : module_(module), states_(module.values.size()) {}

  void check(const Graph& graph) {
    for (const ValueId input : graph.inputs) define(input);
    for (const Node& node : graph.nodes) {
      with_context(node.origin.empty() ? name_of(node.op) : node.origin, [&] { check(node); });
    }
    for (const ValueId output : graph.outputs) use(output);
    close(graph.inputs);
    for (const Node& node : graph.nodes) close(node.outputs);
  }

 private:
  enum class State : uint8_t { kUndefined, kVisible, kOutOfScope };

  void check(const Node& node) {
    for (const ValueId input : node.inputs) {
      if (input != kAbsent) use(input);
    }
    for (const Graph& body : node.bodies) check(body);
    for (const ValueId output : node.outputs) {
      if (output != kAbsent) define(output);
    }
  }

  State& state(ValueId id) {
    if (id < 0 || static_cast<size_t>(id) >= states_.size()) fail("value {} does not exist", id);
    return states_[id];
  }

  std::string label(ValueId id) const {
    const std::string& name = module_.values[id].name;
    return name.empty() ? "value " + std::to_string(id) : in_quotes(name);
  }

  void define(ValueId id) {
    if (state(id) != State::kUndefined || module_.constant(id)) {
      fail("{} is defined twice", label(id));
    }
    if (module_.dtype(id) == DType::kNone) fail("{} has no type", label(id));
    state(id) = State::kVisible;
  }

  void use(ValueId id) {
    if (state(id) != State::kVisible && !module_.constant(id)) {
      fail("{} is used where it is not defined", label(id));
    }
  }

  void close(const ValueIds& ids) {
    for (const ValueId id : ids) {
      if (id != kAbsent) state(id) = State::kOutOfScope;
    }
  }

  const Module& module_;
  std::vector<State> states_;
};

}  // namespace

void verify(const Module& module) {
  if (module.inputs.size() != module.graph.inputs.size() ||
      module.outputs.size() != module.graph.outputs.size()) {
    fail("the declared inputs and outputs do not match the graph's");
  }
  Verifier(module).check(module.graph);
}

}  // namespace narrowcast::ir
