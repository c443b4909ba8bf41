#include "onnx_io/schemas.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <onnx/checker.h>
#include <onnx/defs/schema.h>

#include "base/errors.h"
#include "onnx_io/newer_schemas.h"
#include "onnx_io/onnx_io.h"
#include "onnx_io/other_domains.h"

namespace narrowcast::onnx_io {
namespace {

using Parameter = onnx::OpSchema::FormalParameter;

// The last parameter stands for the rest of a variadic list.
const Parameter& parameter(const std::vector<Parameter>& parameters, size_t index) {
  return parameters[std::min(index, parameters.size() - 1)];
}

bool allows(const Parameter& formal, DType dtype) {
  const std::string type = type_string(dtype);
  return std::ranges::any_of(formal.GetTypes(), [&](const auto* name) { return *name == type; });
}

std::string allowed_names(const Parameter& formal) {
  std::vector<std::string_view> names;
  for (const DType dtype : kAllDTypes) {
    if (allows(formal, dtype)) names.push_back(name_of(dtype));
  }
  if (allows(formal, sequence_of(DType::kF32))) names.emplace_back("a sequence");
  if (allows(formal, optional_of(DType::kF32))) names.emplace_back("an optional");
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

std::string type_string(DType dtype) {
  std::string type = onnx::TensorProto::DataType_Name(ir::number_of(element_of(dtype)));
  for (char& letter : type) letter = static_cast<char>(std::tolower(letter));
  type = "tensor(" + type + ")";
  if (is_sequence(dtype)) type = "seq(" + type + ")";
  return is_optional(dtype) ? "optional(" + type + ")" : type;
}

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::optional<ir::Op> find_supported(const onnx::NodeProto& node) {
  return find_operator(is_default_domain(node.domain()) ? "" : node.domain(), node.op_type());
}

void check_form(const onnx::NodeProto& node, int64_t opset) {
  const onnx::OpSchema* schema = find_schema(node.op_type(), opset);
  if (!schema) fail("opset {} has no such operator", opset);
  if (opset < 6 && schema != find_schema(node.op_type(), 6)) {
    fail("its form in opset {} is not supported; expected opset 6 or later", opset);
  }
  if (schema->Deprecated()) return;  // Verify refuses those, but models hold them.
  try {
    schema->Verify(node);
  } catch (const onnx::checker::ValidationError& error) {
    fail("{}", printable(error.what()));
  }
}

void check_optional(ir::Op op, const std::string& attribute, int64_t opset) {
  const onnx::OpSchema* schema = find_schema(name_of(op), opset);
  if (!schema) return;
  const auto found = schema->attributes().find(attribute);
  if (found != schema->attributes().end() && found->second.required) {
    fail("attribute {} is required, but the function's call leaves it out", in_quotes(attribute));
  }
}

std::optional<std::string> find_misfit(const ir::Module& module, const ir::Node& node,
                                       int64_t opset) {
  const onnx::OpSchema* schema = find_schema(name_of(node.op), opset);
  if (!schema) return "there is no such operator";
  const auto operands = std::ssize(node.inputs);
  if (operands < schema->min_input() || operands > schema->max_input()) {
    return fmt::format("it cannot take {} inputs", operands);
  }
  if (std::ssize(node.outputs) > schema->max_output()) {
    return fmt::format("it cannot have {} outputs", node.outputs.size());
  }
  for (const auto& [name, value] : node.attributes) {
    if (!schema->attributes().contains(name)) return "it has no attribute " + in_quotes(name);
  }
  const bool scatters = node.op == ir::Op::ScatterElements || node.op == ir::Op::ScatterND;
  if (scatters && opset < 29 && node.attributes.text("reduction", "") == "mean") {
    return "reduction 'mean' needs opset 29";
  }
  std::map<std::string, DType> bound;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Parameter& formal = parameter(schema->inputs(), i);
    const DType dtype = module.dtype(node.inputs[i]);
    if (dtype == DType::kNone) {
      if (formal.GetOption() == onnx::OpSchema::Optional) continue;
      return fmt::format("input {} is missing", i);
    }
    if (!allows(formal, dtype)) {
      return fmt::format("input {} is {}; expected {}", i, name_of(dtype), allowed_names(formal));
    }
    const DType first = bound.try_emplace(formal.GetTypeStr(), dtype).first->second;
    if (first != dtype && formal.GetIsHomogeneous()) {
      return fmt::format("input {} is {}; expected {}, like the input before it", i, name_of(dtype),
                         name_of(first));
    }
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const DType dtype = module.dtype(node.outputs[i]);
    if (dtype != DType::kNone && !allows(parameter(schema->outputs(), i), dtype)) {
      return fmt::format("output {} cannot be {}", i, name_of(dtype));
    }
  }
  return std::nullopt;
}

bool admits(ir::Op op, size_t index, DType dtype, int64_t opset) {
  // Before opset 29 its definition holds fp32 constants, so no checker passes it in 16 bits.
  if (op == ir::Op::MeanVarianceNormalization && is_half(dtype) && opset < 29) return false;
  // Opset 22 gave bf16 to convolutions and pools. Going past it would shut out older runtimes.
  constexpr int64_t kHighestUnasked = 22;
  const onnx::OpSchema* schema = find_schema(name_of(op), std::max(opset, kHighestUnasked));
  return schema && allows(parameter(schema->inputs(), index), dtype);
}

}  // namespace narrowcast::onnx_io
