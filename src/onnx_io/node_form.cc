#include "onnx_io/node_form.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <onnx/defs/schema.h>

#include <set>

#include "base/errors.h"
#include "onnx_io/newer_schemas.h"
#include "onnx_io/schemas.h"

namespace narrowcast::onnx_io {
namespace {

using onnx::AttributeProto;

template <class T>
ir::Attribute exactly(const ir::Attribute& value, std::string_view description) {
  if (!std::holds_alternative<T>(value)) fail("expected {}", description);
  return value;
}

ir::Attribute as_kind(const ir::Attribute& value, AttributeProto::AttributeType kind) {
  const auto* integer = std::get_if<int64_t>(&value);
  const auto* integers = std::get_if<ir::Ints>(&value);
  switch (kind) {
    case AttributeProto::INT:
      return exactly<int64_t>(value, "an integer");
    case AttributeProto::INTS:
      return exactly<ir::Ints>(value, "a list of integers");
    case AttributeProto::FLOAT:
      if (integer) return static_cast<float>(*integer);
      return exactly<float>(value, "a number");
    case AttributeProto::FLOATS:
      if (integers) return std::vector<float>(integers->begin(), integers->end());
      return exactly<std::vector<float>>(value, "a list of numbers");
    case AttributeProto::STRING:
      return exactly<std::string>(value, "a text");
    case AttributeProto::STRINGS:
      return exactly<std::vector<std::string>>(value, "a list of texts");
    case AttributeProto::TENSOR:
      return exactly<Tensor>(value, "a tensor");
    default:
      fail("attributes of its kind are not supported");
  }
}

void fit_attributes(const onnx::OpSchema& schema, ir::Attributes& attributes) {
  std::set<std::string> known;
  for (const auto& [name, formal] : schema.attributes()) {
    if (formal.type == AttributeProto::GRAPH)
      fail("operators with subgraphs are not supported here");
    known.insert(name);
  }
  ir::Attributes fitted;
  for (const auto& entry : attributes) {
    const std::string& name = entry.first;
    if (known.empty()) fail("it has no attribute {}, nor any other", in_quotes(name));
    if (!known.contains(name)) {
      fail("it has no attribute {}; expected {}", in_quotes(name), fmt::join(known, ", "));
    }
    with_context("attribute " + in_quotes(name), [&] {
      fitted.set(name, as_kind(entry.second, schema.attributes().at(name).type));
    });
  }
  for (const auto& [name, formal] : schema.attributes()) {
    if (formal.required && !fitted.has(name)) fail("attribute {} is missing", in_quotes(name));
  }
  attributes = std::move(fitted);
}

// Such as "A, B, [C]".
std::string list_of(const std::vector<onnx::OpSchema::FormalParameter>& parameters) {
  std::vector<std::string> names;
  for (const auto& formal : parameters) {
    const auto option = formal.GetOption();
    names.push_back(option == onnx::OpSchema::Optional   ? "[" + formal.GetName() + "]"
                    : option == onnx::OpSchema::Variadic ? formal.GetName() + "..."
                                                         : formal.GetName());
  }
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

void fit_newest_form(const ir::Module& module, ir::Node& node) {
  const onnx::OpSchema* schema = find_schema(name_of(node.op), kNewestOpset);
  if (!schema || schema->Deprecated()) fail("ONNX has withdrawn this operator");
  fit_attributes(*schema, node.attributes);
  const auto operands = std::ssize(node.inputs);
  if (operands < schema->min_input() || operands > schema->max_input()) {
    fail("it cannot take {} inputs; expected {}", operands, list_of(schema->inputs()));
  }
  if (std::ssize(node.outputs) > schema->max_output()) {
    fail("it cannot have {} outputs; expected {}", node.outputs.size(), list_of(schema->outputs()));
  }
  node.outputs.resize(std::max<size_t>(node.outputs.size(), schema->min_output()), ir::kAbsent);
  if (const auto misfit = find_misfit(module, node, kNewestOpset)) fail("{}", *misfit);
}

}  // namespace narrowcast::onnx_io
