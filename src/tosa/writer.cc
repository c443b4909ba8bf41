#include "tosa/writer.h"

#include <fmt/format.h>

#include "tosa/schema_generated.h"

namespace narrowcast::tosa {
namespace {

using Builder = flatbuffers::FlatBufferBuilder;

auto write_bytes(Builder& builder, std::string_view bytes) {
  constexpr size_t kAlignment = 8;
  builder.ForceVectorAlignment(bytes.size(), 1, kAlignment);
  return builder.CreateVector(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

uint32_t number_in_files(Op op) {
  const flatbuffers::TypeTable& operators = *schema::AttributesTypeTable();
  const std::span names(operators.names, operators.num_elems);
  return std::ranges::find(names, name_of(op)) - names.begin();
}

// A field for each attribute that the schema gives the operator.
flatbuffers::Offset<void> write_attributes(Builder& builder, uint32_t number,
                                           const ir::Attributes& attributes) {
  const flatbuffers::TypeTable& operators = *schema::AttributesTypeTable();
  const flatbuffers::TypeTable& type =
      *operators.type_refs[operators.type_codes[number].sequence_ref]();
  std::vector<flatbuffers::Offset<void>> lists(type.num_elems);
  for (size_t i = 0; i < type.num_elems; ++i) {
    if (const auto* bytes = attributes.find<std::string>(type.names[i])) {
      lists[i] = write_bytes(builder, *bytes).Union();
    } else if (const auto* list = attributes.find<ir::Ints>(type.names[i])) {
      lists[i] = builder.CreateVector(std::vector<int32_t>(list->begin(), list->end())).Union();
    }
  }
  const flatbuffers::uoffset_t start = builder.StartTable();
  for (size_t i = 0; i < type.num_elems; ++i) {
    const flatbuffers::voffset_t field = flatbuffers::FieldIndexToOffset(i);
    if (type.type_codes[i].is_repeating) {
      builder.AddOffset(field, lists[i]);
    } else if (type.type_codes[i].base_type == flatbuffers::ET_BOOL) {
      builder.AddElement<uint8_t>(field, attributes.flag(type.names[i]) ? 1 : 0, 0);
    } else {
      builder.AddElement(field, static_cast<int32_t>(attributes.integer(type.names[i], 0)), 0);
    }
  }
  return builder.EndTable(start);
}

auto write_tensor(Builder& builder, const Writer::Value& value, std::string_view data) {
  const auto name = builder.CreateSharedString(value.name);
  const auto shape =
      builder.CreateVector(std::vector<int32_t>(value.shape.begin(), value.shape.end()));
  const auto bytes = write_bytes(builder, data);
  const auto variable = builder.CreateSharedString("");
  return schema::CreateTensor(builder, name, shape, static_cast<schema::Element>(value.element),
                              bytes, false, false, variable);
}

auto write_names(Builder& builder, const std::vector<std::string>& names) {
  std::vector<flatbuffers::Offset<flatbuffers::String>> written(names.size());
  std::ranges::transform(names, written.begin(),
                         [&](const std::string& name) { return builder.CreateSharedString(name); });
  return builder.CreateVector(written);
}

}  // namespace

std::string Writer::packed(Element element, std::span<const int32_t> values) {
  const int64_t width = stored_bytes(element, {});
  std::string bytes;
  for (const int64_t value : values) {
    for (int64_t byte = 0; byte < width; ++byte) bytes += static_cast<char>(value >> (8 * byte));
  }
  return bytes;
}

Writer::Value Writer::input(Value value) { return inputs_.emplace_back(std::move(value)); }

void Writer::output(const Value& value, const std::string& name) {
  outputs_.push_back(name);
  const auto is_it = [&](const Step& step) { return step.result.name == name; };
  if (std::ranges::count(inputs_, name, &Value::name) > 0 || std::ranges::any_of(steps_, is_it))
    return;
  steps_.push_back({Op::TosaIDENTITY, {value.name}, {}, {name, value.element, value.shape}});
}

Writer::Value Writer::constant(Element element, const Shape& shape,
                               std::span<const int32_t> values) {
  const std::string data = packed(element, values);
  const auto [entry, is_new] = constants_.try_emplace({element, to_string(shape), data});
  if (!is_new) return entry->second;
  entry->second =
      add(element == Element::kShape ? Op::TosaCONST_SHAPE : Op::TosaCONST, {}, element, shape);
  steps_.back().data = data;
  return entry->second;
}

Writer::Value Writer::shape(const Dims& sizes) {
  return constant(Element::kShape, {sizes.size()},
                  std::vector<int32_t>(sizes.begin(), sizes.end()));
}

Writer::Value Writer::add(Op op, const std::vector<Value>& operands, Element element,
                          const Shape& shape, ir::Attributes attributes) {
  Step step{op,
            {},
            std::move(attributes),
            {fmt::format("{}_{}", name_of(op), steps_.size()), element, shape}};
  while (reserved_.contains(step.result.name)) step.result.name += '_';
  for (const Value& operand : operands) step.operands.push_back(operand.name);
  return steps_.emplace_back(std::move(step)).result;
}

std::string Writer::bytes() const {
  Builder builder;
  std::vector<flatbuffers::Offset<schema::Operator>> operators;
  std::vector<flatbuffers::Offset<schema::Tensor>> tensors;
  std::vector<flatbuffers::Offset<schema::Shape>> shapes;
  std::vector<std::string> input_names;
  for (const Value& input : inputs_) {
    tensors.push_back(write_tensor(builder, input, {}));
    input_names.push_back(input.name);
  }
  for (const Step& step : steps_) {
    if (step.result.element == Element::kShape) {
      const auto name = builder.CreateSharedString(step.result.name);
      shapes.push_back(schema::CreateShape(builder, name, step.result.shape[0],
                                           write_bytes(builder, step.data)));
    } else {
      tensors.push_back(write_tensor(builder, step.result, step.data));
    }
    const uint32_t number = number_in_files(step.op);
    const auto attributes = write_attributes(builder, number, step.attributes);
    const auto operands = write_names(builder, step.operands);
    operators.push_back(schema::CreateOperator(builder, number,
                                               static_cast<schema::Attributes>(number), attributes,
                                               operands, write_names(builder, {step.result.name})));
  }
  // Each part is written in a statement of its own, so that all compilers give the same bytes.
  const auto main = builder.CreateString("main");
  const auto operator_list = builder.CreateVector(operators);
  const auto tensor_list = builder.CreateVector(tensors);
  const auto inputs = write_names(builder, input_names);
  const auto outputs = write_names(builder, outputs_);
  const std::vector blocks{schema::CreateBlock(builder, main, operator_list, tensor_list, inputs,
                                               outputs, builder.CreateVector(shapes))};
  const std::vector regions{schema::CreateRegion(builder, main, builder.CreateVector(blocks))};
  const auto version = schema::CreateVersion(builder, 1, 0, 0, false);
  schema::FinishGraphBuffer(builder,
                            schema::CreateGraph(builder, version, builder.CreateVector(regions)));
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

}  // namespace narrowcast::tosa
