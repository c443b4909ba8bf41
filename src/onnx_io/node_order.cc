#include "onnx_io/node_order.h"

#include <fmt/format.h>
#include <onnx/onnx_pb.h>

#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "base/order.h"

namespace narrowcast::onnx_io {
namespace {

using NameSet = std::unordered_set<std::string_view>;

// Adds the names that `node` reads from around it, itself or in its bodies.
void add_reads(const onnx::NodeProto& node, NameSet& reads) {
  reads.insert(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const onnx::GraphProto& body = attribute.g();
    NameSet inner;
    for (const auto& output : body.output()) inner.insert(output.name());
    for (const auto& child : body.node()) add_reads(child, inner);
    for (const auto& child : body.node()) {
      for (const std::string& output : child.output()) inner.erase(output);
    }
    for (const auto& input : body.input()) inner.erase(input.name());
    for (const auto& constant : body.initializer()) inner.erase(constant.name());
    reads.merge(inner);
  }
}

}  // namespace

const std::string& label_of(const onnx::NodeProto& node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

std::string describe(const onnx::NodeProto& node, const std::string& prefix) {
  return fmt::format("node {} ({})", in_quotes(prefix + label_of(node)), printable(node.op_type()));
}

std::vector<int> running_order(const onnx::GraphProto& graph) {
  const int count = graph.node_size();
  std::unordered_map<std::string_view, int> producers;
  for (int index = 0; index < count; ++index) {
    for (const std::string& output : graph.node(index).output()) {
      if (!output.empty()) producers.emplace(output, index);
    }
  }
  std::vector<std::vector<int>> needs(count);
  for (int index = 0; index < count; ++index) {
    NameSet reads;
    add_reads(graph.node(index), reads);
    for (const std::string_view name : reads) {
      const auto producer = producers.find(name);
      if (producer != producers.end()) needs[index].push_back(producer->second);
    }
  }
  return dependency_order(needs, [&](int index) { return describe(graph.node(index)); });
}

}  // namespace narrowcast::onnx_io
