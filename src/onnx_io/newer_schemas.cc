#include "onnx_io/newer_schemas.h"

#include <onnx/defs/schema.h>

#include <deque>

#include "base/errors.h"
#include "onnx_io/schemas.h"

namespace narrowcast::onnx_io {
namespace {

using onnx::OpSchema;
using TypeNames = std::vector<std::string>;

const OpSchema* linked_schema(std::string_view op, int64_t opset) {
  return onnx::OpSchemaRegistry::Schema(std::string(op), static_cast<int>(opset), "");
}

TypeNames tensors_of(std::span<const DType> dtypes) {
  TypeNames names;
  for (const DType dtype : dtypes) names.push_back(type_string(dtype));
  return names;
}

TypeNames tensors_of(std::initializer_list<DType> dtypes) {
  return tensors_of(std::span(dtypes.begin(), dtypes.size()));
}

// Every type of tensor and of sequence, as it is or inside an optional.
TypeNames every_type(bool as_optionals) {
  std::vector<DType> dtypes;
  for (const DType element : kAllDTypes) {
    for (const DType dtype : {element, sequence_of(element)}) {
      dtypes.push_back(as_optionals ? optional_of(dtype) : dtype);
    }
  }
  return tensors_of(dtypes);
}

class NewerSchemas {
 public:
  NewerSchemas() {
    revise_operators();
    add_operators();
    for (OpSchema& schema : schemas_) schema.Finalize();
  }

  const OpSchema* find(std::string_view op, int64_t opset) const {
    const auto found = std::ranges::find_if(schemas_, [&](const OpSchema& schema) {
      return schema.since_version() <= opset && schema.Name() == op;
    });
    return found == schemas_.end() ? nullptr : &*found;
  }

 private:
  using enum DType;
  static constexpr auto kInteger = onnx::AttributeProto::INT;
  static constexpr auto kReal = onnx::AttributeProto::FLOAT;
  static constexpr auto kText = onnx::AttributeProto::STRING;

  static void add_attributes(OpSchema& schema, onnx::AttributeProto::AttributeType kind,
                             std::initializer_list<const char*> names) {
    for (const char* name : names) schema.Attr(OpSchema::Attribute(name, "", kind, false));
  }

  OpSchema& add(const char* op, int since) {
    return schemas_.emplace_back().SetName(op).SetDomain("").SinceVersion(since);
  }

  // A copy of the schema before `since`, in which each named group of types gains `more`.
  OpSchema& revise(const char* op, int since, const std::map<std::string, TypeNames>& more = {}) {
    const OpSchema* before = linked_schema(op, since - 1);
    ensure(before != nullptr, "an operator that is revised has an earlier schema");
    OpSchema& schema = add(op, since);
    for (int i = 0; i < std::ssize(before->inputs()); ++i) schema.Input(i, before->inputs()[i]);
    for (int i = 0; i < std::ssize(before->outputs()); ++i) schema.Output(i, before->outputs()[i]);
    for (const auto& [name, attribute] : before->attributes()) schema.Attr(attribute);
    for (const OpSchema::TypeConstraintParam& group : before->typeConstraintParams()) {
      TypeNames types = group.allowed_type_strs;
      if (const auto added = more.find(group.type_param_str); added != more.end()) {
        types.insert(types.end(), added->second.begin(), added->second.end());
      }
      schema.TypeConstraint(group.type_param_str, types, "");
    }
    return schema;
  }

  // The 6-bit floats of opset 28 are left out, as no tensor can have them here.
  void revise_operators() {
    add_attributes(revise("Attention", 25), kInteger, {"left_window_size", "right_window_size"});

    revise("BitShift", 28, {{"T", tensors_of({kI8, kI16, kI32, kI64})}});
    revise("Celu", 28, {{"T", tensors_of({kF16, kBF16, kF64})}});
    for (const char* op : {"Compress", "Einsum", "ReverseSequence", "Unique"}) {
      revise(op, 28, {{"T", tensors_of({kBF16})}});
    }
    revise("OneHot", 28, {{"T3", tensors_of({kBF16})}});
    revise("Optional", 28, {{"V", every_type(false)}, {"O", every_type(true)}});
    TypeNames either = every_type(false);
    std::ranges::copy(every_type(true), std::back_inserter(either));
    revise("OptionalGetElement", 28, {{"O", either}, {"V", every_type(false)}});
    revise("OptionalHasElement", 28, {{"O", either}});
    add_attributes(revise("SpaceToDepth", 28), kText, {"mode"});

    add_attributes(revise("CausalConvWithState", 29), kInteger, {"dilation"});
    add_attributes(revise("HammingWindow", 29), kReal, {"alpha", "beta"});
    add_attributes(revise("LinearAttention", 29).Output(2, "states", "", "S", OpSchema::Optional),
                   kInteger, {"v_num_heads"});
    add_attributes(revise("MeanVarianceNormalization", 29), kReal, {"epsilon"});
    for (const char* op : {"GatherND", "ScatterND"}) {
      revise(op, 29)
          .Input(1, "indices", "", "Tind")
          .TypeConstraint("Tind", tensors_of({kI32, kI64}), "");
    }
  }

  // An operator whose `inputs` and whose one result are floats of one type.
  OpSchema& add_real(const char* op, int since, std::initializer_list<const char*> inputs) {
    OpSchema& schema = add(op, since).Output(0, "Y", "", "T");
    for (int index = 0; const char* name : inputs) schema.Input(index++, name, "", "T");
    return schema.TypeConstraint("T", tensors_of({kF16, kBF16, kF32, kF64}), "");
  }

  OpSchema& add_packing(const char* op, const char* from, const char* to) {
    OpSchema& schema = add(op, 29).Input(0, "X", "", from).Output(0, "Y", "", to);
    add_attributes(schema, kInteger, {"axis", "bits", "group_size", "radix"});
    return schema.TypeConstraint("T", tensors_of({kU8}), "")
        .TypeConstraint("TStorage", tensors_of({kU8, kU32}), "");
  }

  void add_operators() {
    add_attributes(add_real("SwiGLU", 28, {"A", "B"}), kReal, {"alpha"});

    add_real("Expm1", 29, {"input"});
    add_real("Log1p", 29, {"input"});
    add_attributes(add_real("GeGLU", 29, {"A", "B"}), kText, {"approximate"});
    add_attributes(add_real("LogCumSumExp", 29, {"X"}), kInteger, {"axis"});
    add_attributes(add_real("GroupedMatMul", 29, {"input", "weights"})
                       .Input(2, "group_indices", "", "Tind")
                       .Input(3, "bias", "", "T", OpSchema::Optional)
                       .TypeConstraint("Tind", tensors_of({kI32, kI64}), ""),
                   kInteger, {"transB"});
    add_attributes(add_real("DequantizePacked", 29, {})
                       .Input(0, "x", "", "tensor(uint8)")
                       .Attr(OpSchema::Attribute("format", "", kText, true))
                       .Attr(OpSchema::Attribute("shape", "", onnx::AttributeProto::INTS, true)),
                   kInteger, {"output_dtype"});
    add_attributes(add_packing("Pack", "T", "TStorage"), kInteger, {"output_type"});
    add_packing("Unpack", "TStorage", "T").Input(1, "count", "", "tensor(int64)");
  }

  std::deque<OpSchema> schemas_;
};

}  // namespace

const onnx::OpSchema* find_schema(std::string_view op, int64_t opset) {
  static const NewerSchemas newer;
  const OpSchema* own = newer.find(op, opset);
  return own ? own : linked_schema(op, opset);
}

}  // namespace narrowcast::onnx_io
