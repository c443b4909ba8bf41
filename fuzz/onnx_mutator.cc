// Changed bytes seldom leave a model that loads, so most mutations change its parts instead.

#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include <cmath>
#include <cstring>
#include <random>

#include "narrowcast/model.h"

// NOLINTNEXTLINE(*-identifier-naming): libFuzzer's own mutator.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace narrowcast::fuzz {
namespace {

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  int below(int count) { return static_cast<int>(random_() % count); }

  void change(onnx::ModelProto& model) {
    onnx::GraphProto& graph = *model.mutable_graph();
    for (auto& output : *graph.mutable_output()) output.clear_type();
    if (auto* opset = pick(model.mutable_opset_import()); opset && below(20) == 0) {
      opset->set_version(7 + below(21));
    } else {
      change(graph);
    }
  }

 private:
  template <class Field>
  Field::value_type* pick(Field* field) {
    return field->empty() ? nullptr : field->Mutable(below(field->size()));
  }

  int64_t number() {
    constexpr int64_t kEdges[] = {INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, 1 << 24, 1LL << 32,
                                  1LL << 37, 1LL << 62, 1000,      64,        17};
    return below(4) == 0 ? kEdges[below(std::size(kEdges))] : below(9) - 3;
  }

  float real() {
    constexpr float kEdges[] = {NAN, INFINITY, -INFINITY, 1e-30F, 1e30F, 0.5F};
    return below(2) == 0 ? kEdges[below(std::size(kEdges))] : static_cast<float>(number());
  }

  // Adds, removes or sets one entry.
  template <class Field, class Set>
  void edit(Field* field, const Set& set) {
    const int choice = field->empty() ? 0 : below(5);
    if (choice == 1) {
      field->RemoveLast();
    } else {
      set(choice == 0 ? *field->Add() : *pick(field));
    }
  }

  void change(onnx::GraphProto& graph) {
    const int choice = below(10);
    if (choice < 4) {
      if (auto* node = pick(graph.mutable_node())) change(*node, graph);
    } else if (choice < 7 && graph.initializer_size() > 0) {
      change(*pick(graph.mutable_initializer()));
    } else if (choice == 7) {
      retype(graph);
    } else if (auto* input = pick(graph.mutable_input())) {
      change(*input->mutable_type()->mutable_tensor_type());
    }
  }

  void retype(onnx::GraphProto& graph) {
    const int to = 1 + below(onnx::TensorProto::DataType_MAX);
    const int from = below(2) == 0 ? onnx::TensorProto::FLOAT : 1 + below(7);
    for (auto& input : *graph.mutable_input()) {
      if (input.type().tensor_type().elem_type() != from) continue;
      input.mutable_type()->mutable_tensor_type()->set_elem_type(to);
    }
  }

  void change(onnx::TypeProto::Tensor& type) {
    if (below(6) == 0) {
      type.clear_shape();
      return;
    }
    edit(type.mutable_shape()->mutable_dim(), [&](auto& dim) { dim.set_dim_value(number()); });
  }

  void change(onnx::TensorProto& tensor) {
    const auto count = [&] {
      uint64_t elements = 1;
      for (const int64_t size : tensor.dims()) elements *= size;
      return elements;
    };
    std::string& bytes = *tensor.mutable_raw_data();
    const size_t width = count() == 0 ? 8 : bytes.size() / count();
    if (bytes.size() < width || width == 0 || width > 8 || below(3) == 0) {
      edit(tensor.mutable_dims(), [&](int64_t& size) { size = below(5); });
      if (count() < 4096) bytes.resize(count() * std::min<size_t>(width, 8));
      return;
    }
    int64_t bits = number();
    if (const float value = real(); tensor.data_type() == onnx::TensorProto::FLOAT) {
      std::memcpy(&bits, &value, sizeof value);
    }
    std::memcpy(&bytes[below(bytes.size() / width) * width], &bits, width);
  }

  void change(onnx::NodeProto& node, onnx::GraphProto& graph) {
    static const std::vector<std::string> operators = supported_operators();
    const int choice = below(10);
    if (choice == 0) {
      node.set_op_type(operators[below(operators.size())]);
      node.clear_attribute();
    } else if (choice == 1) {
      const auto* source = pick(graph.mutable_input());
      edit(node.mutable_input(),
           [&](std::string& name) { name = source && below(3) > 0 ? source->name() : ""; });
    } else if (choice == 2) {
      const std::string fresh = "extra" + std::to_string(below(1000));
      edit(node.mutable_output(), [&](std::string& name) { name = below(3) > 0 ? fresh : ""; });
      if (auto* output = pick(graph.mutable_output()); output && node.output_size() > 0) {
        output->set_name(*pick(node.mutable_output()));
      }
    } else if (choice < 5) {
      add_attribute(node);
    } else if (auto* attribute = pick(node.mutable_attribute())) {
      change(*attribute);
    }
  }

  void add_attribute(onnx::NodeProto& node) {
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type());
    if (!schema || schema->attributes().empty()) return;
    const auto& [name, declared] =
        *std::next(schema->attributes().begin(), below(schema->attributes().size()));
    for (const auto& attribute : node.attribute()) {
      if (attribute.name() == name) return;
    }
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(declared.type);
    change(attribute);
  }

  void change(onnx::AttributeProto& attribute) {
    using Kind = onnx::AttributeProto;
    const auto kind = attribute.type();
    if (kind == Kind::INT) attribute.set_i(number());
    if (kind == Kind::FLOAT) attribute.set_f(real());
    if (kind == Kind::INTS) edit(attribute.mutable_ints(), [&](int64_t& n) { n = number(); });
    if (kind == Kind::FLOATS) edit(attribute.mutable_floats(), [&](float& x) { x = real(); });
    if (kind == Kind::TENSOR) change(*attribute.mutable_t());
    if (kind == Kind::GRAPH) change(*attribute.mutable_g());
  }

  std::minstd_rand random_;
};

}  // namespace
}  // namespace narrowcast::fuzz

// NOLINTNEXTLINE(*-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  narrowcast::fuzz::Mutator mutator(seed);
  onnx::ModelProto model;
  if (mutator.below(5) > 0 && model.ParseFromArray(data, static_cast<int>(size))) {
    mutator.change(model);
    if (const std::string bytes = model.SerializeAsString(); bytes.size() <= most) {
      std::ranges::copy(bytes, data);
      return bytes.size();
    }
  }
  return LLVMFuzzerMutate(data, size, most);
}
