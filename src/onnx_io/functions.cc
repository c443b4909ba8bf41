#include "onnx_io/functions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/errors.h"
#include "onnx_io/node_order.h"
#include "onnx_io/schemas.h"

namespace narrowcast::onnx_io {
namespace {

constexpr int kDeepestCalls = 64;
// Protobuf's recursion limit allows no more, and a model must be able to be written and read back.
constexpr int kDeepestSubgraphs = 30;
constexpr int64_t kMostNodesOfFunctions = 1'000'000;
constexpr size_t kMostNamed = 30;

std::string qualified_name(const onnx::NodeProto& node) {
  const bool plain = is_default_domain(node.domain());
  return printable(plain ? node.op_type() : node.domain() + "." + node.op_type());
}

// Walks each function once, however often it is called.
class Survey {
 public:
  // The size and depth of a graph once its calls are inlined.
  struct Extent {
    int64_t nodes_of_functions = 0;
    int64_t own_nodes = 0;
    int calls = 0;
    int subgraphs = 0;

    void include(const Extent& inner) {
      nodes_of_functions += inner.nodes_of_functions;
      own_nodes += inner.own_nodes;
      calls = std::max(calls, inner.calls);
      subgraphs = std::max(subgraphs, inner.subgraphs);
    }
  };

  explicit Survey(Functions& functions) : functions_(functions) {}

  Extent walk(const onnx::GraphProto& graph) {
    Extent extent{.own_nodes = graph.node_size()};
    for (const onnx::NodeProto& node : graph.node()) {
      if (const Functions::Function* function = functions_.called_by(node)) {
        extent.include(walk_call(*function));
      } else if (!find_supported(node) && unsupported_.insert(qualified_name(node)).second &&
                 !first_unsupported_) {
        first_unsupported_ = &node;
      }
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (!attribute.has_g()) continue;
        Extent body = walk(attribute.g());
        ++body.subgraphs;
        extent.include(body);
      }
    }
    check_limits(extent);
    return extent;
  }

  void refuse_unsupported() {
    if (!first_unsupported_) return;
    const onnx::NodeProto& node = *first_unsupported_;
    unsupported_.erase(qualified_name(node));
    std::string message = "this operator";
    if (!is_default_domain(node.domain())) message += " of domain " + in_quotes(node.domain());
    message += " is not supported";
    if (!unsupported_.empty()) {
      message += fmt::format(", nor {} {}{}", unsupported_.size() == 1 ? "is" : "are",
                             fmt::join(unsupported_ | std::views::take(kMostNamed), ", "),
                             unsupported_.size() > kMostNamed ? " and others" : "");
    }
    fail("{}: {}; `narrowcast operators` lists those that are", describe(node), message);
  }

 private:
  static void check_limits(const Extent& extent) {
    if (extent.calls > kDeepestCalls) fail("functions call each other over {} deep", kDeepestCalls);
    if (extent.subgraphs > kDeepestSubgraphs) {
      fail("subgraphs are nested over {} deep", kDeepestSubgraphs);
    }
    if (extent.nodes_of_functions > kMostNodesOfFunctions) {
      fail("the calls of functions come to over {} nodes", kMostNodesOfFunctions);
    }
  }

  Extent walk_call(const Functions::Function& function) {
    if (const auto found = walked_.find(&function); found != walked_.end()) return found->second;
    if (!open_.insert(&function).second) {
      fail("function {} is recursive", in_quotes(function.signature->name()));
    }
    check_limits({.calls = static_cast<int>(open_.size())});
    const Extent body = walk(function.body);
    open_.erase(&function);
    return walked_[&function] = {body.nodes_of_functions + body.own_nodes, 0, body.calls + 1,
                                 body.subgraphs};
  }

  Functions& functions_;
  std::map<const Functions::Function*, Extent> walked_;
  std::set<const Functions::Function*> open_;
  std::set<std::string> unsupported_;
  const onnx::NodeProto* first_unsupported_ = nullptr;
};

}  // namespace

Functions::Functions(onnx::ModelProto& model) {
  for (onnx::FunctionProto& proto : *model.mutable_functions()) {
    const auto [entry, is_new] =
        functions_.try_emplace({proto.domain(), proto.name(), proto.overload()}, Function{&proto});
    if (!is_new) fail("function {} is defined twice", in_quotes(proto.name()));
    onnx::GraphProto& body = entry->second.body;
    body.mutable_node()->Swap(proto.mutable_node());
    for (const std::string& name : proto.input()) body.add_input()->set_name(name);
    for (const std::string& name : proto.output()) body.add_output()->set_name(name);
  }
}

Functions::Function* Functions::called_by(const onnx::NodeProto& node) {
  if (functions_.empty() || (node.overload().empty() && find_supported(node))) return nullptr;
  const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
  return found == functions_.end() ? nullptr : &found->second;
}

void Functions::check_usable(const onnx::GraphProto& graph) {
  Survey survey(*this);
  survey.walk(graph);
  survey.refuse_unsupported();
}

}  // namespace narrowcast::onnx_io
