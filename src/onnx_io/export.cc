#include "onnx_io/export.h"

#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "onnx_io/onnx_io.h"
#include "onnx_io/other_domains.h"
#include "onnx_io/schemas.h"
#include "onnx_io/tensors.h"
#include "onnx_io/versions.h"
#include "rewrite/expand.h"
#include "tensor/views.h"

namespace narrowcast::onnx_io {
namespace {

using ir::kAbsent;
using ir::ValueId;

// A Transpose for each constant that is that of an earlier one, so that a matrix such as a tied
// embedding is stored once.
ir::Graph transposes_of_shared_weights(const ir::Module& module) {
  constexpr int64_t kFewestShared = 1024;
  const std::vector<int> uses = ir::count_uses(module);
  std::unordered_map<const void*, ValueId> first_at;
  ir::Graph graph;
  for (ValueId id = 0; std::cmp_less(id, uses.size()); ++id) {
    const Tensor& matrix = module.values[id].constant;
    if (uses[id] == 0 || matrix.rank() != 2 || matrix.size() < kFewestShared) continue;
    const ValueId first = first_at.try_emplace(matrix.data(), id).first->second;
    const Tensor transposed = permuted(module.values[first].constant, {1, 0});
    if (first != id && transposed.shape() == matrix.shape() &&
        transposed.strides() == matrix.strides())
      graph.nodes.push_back({ir::Op::Transpose, {first}, {id}});
  }
  return graph;
}

int64_t lowest_opset(const ir::Module& module, const ir::Graph& transposes) {
  std::string obstacle;
  for (int64_t opset = std::max(module.opset, kOldestOpset); opset <= kNewestOpset; ++opset) {
    obstacle.clear();
    const auto check = [&](const ir::Node& node) {
      if (!obstacle.empty() || !is_onnx(node.op)) return;
      const auto misfit = find_misfit(module, in_form_of(module, node, opset), opset);
      if (misfit) obstacle = node.origin + ": " + *misfit;
    };
    ir::for_each_node(module.graph, check);
    ir::for_each_node(transposes, check);
    if (obstacle.empty()) return opset;
  }
  fail("no opset can hold {}", obstacle);
}

// The first IR version of each ONNX release, by the release's opset. Version 4 is the first in
// which weights need not be inputs.
int64_t ir_version_for(int64_t opset) {
  constexpr int64_t kFirstOpsets[] = {10, 11, 12, 15, 19, 21, 23, 24, 25, 28};
  return 4 + std::ranges::count_if(kFirstOpsets, [&](int64_t first) { return first <= opset; });
}

void write_port(const Port& port, onnx::ValueInfoProto& info) {
  info.set_name(port.name);
  onnx::TypeProto* inner = info.mutable_type();
  if (is_optional(port.dtype)) inner = inner->mutable_optional_type()->mutable_elem_type();
  if (is_sequence(port.dtype)) inner = inner->mutable_sequence_type()->mutable_elem_type();
  auto& type = *inner->mutable_tensor_type();
  type.set_elem_type(static_cast<int32_t>(element_of(port.dtype)));
  if (!port.shape) return;
  auto& shape = *type.mutable_shape();
  size_t axis = 0;
  for (const int64_t size : *port.shape) {
    auto& dim = *shape.add_dim();
    if (size != kDynamic) {
      dim.set_dim_value(size);
    } else if (axis < port.dimension_names.size() && !port.dimension_names[axis].empty()) {
      dim.set_dim_param(port.dimension_names[axis]);
    }
    ++axis;
  }
}

// Exporters declare some outputs wrongly. Runtimes overlook that, but ONNX's checker does not. A
// size that is disputed is left open, as the checker's own inference errs for some pools.
Port corrected(Port port, const std::optional<Shape>& computed) {
  if (!port.shape || !computed) return port;
  if (port.shape->size() != computed->size()) {
    return {port.name, port.dtype, Shape::filled(computed->size(), kDynamic)};
  }
  for (int64_t axis = 0; axis < computed->size(); ++axis) {
    int64_t& size = (*port.shape)[axis];
    if ((*computed)[axis] != kDynamic && (*computed)[axis] != size) size = kDynamic;
  }
  return port;
}

// Makes names unique.
class Names {
 public:
  void reserve(const std::string& name) { taken_.insert(name); }
  std::string like(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = wanted + "_" + std::to_string(++suffixes_[wanted]);
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> suffixes_;
};

class Exporter {
 public:
  /// With `text_limit`, the proto is meant for printing.
  Exporter(const ir::Module& module, std::optional<int64_t> text_limit)
      : module_(module),
        text_limit_(text_limit),
        transposes_(transposes_of_shared_weights(module)),
        opset_(lowest_opset(module, transposes_)),
        names_(module.values.size()) {}

  Export write() {
    write_header();
    onnx::GraphProto& graph = *model_.mutable_graph();
    graph.set_name(module_.metadata.graph_name.empty() ? "main" : module_.metadata.graph_name);
    for (size_t i = 0; i < module_.inputs.size(); ++i) {
      names_[module_.graph.inputs[i]] = value_names_.like(module_.inputs[i].name);
      write_port(module_.inputs[i], *graph.add_input());
    }
    for (const auto& [port, id] : module_.metadata.overridable) {
      if (!module_.metadata.writes_overridable) break;
      write_port(port, *graph.add_input());
      write_constant(module_.values[id].constant, names_[id] = value_names_.like(port.name));
    }
    for (size_t i = 0; i < module_.outputs.size(); ++i) {
      const ValueId id = module_.graph.outputs[i];
      value_names_.reserve(module_.outputs[i].name);
      if (names_[id].empty() && !module_.constant(id)) names_[id] = module_.outputs[i].name;
      write_port(corrected(module_.outputs[i], module_.shape(id)), *graph.add_output());
    }
    write_shared_weights(graph);
    for (const ir::Node& node : module_.graph.nodes) write_node(node, *graph.add_node());
    std::unordered_set<std::string> written;
    for (size_t i = 0; i < module_.outputs.size(); ++i) {
      const std::string& name = module_.outputs[i].name;
      const ValueId id = module_.graph.outputs[i];
      if (written.insert(name).second && name_for(id) != name) write_identity(id, name, graph);
    }
    return {std::move(model_), std::move(bulk_)};
  }

 private:
  void write_header() {
    model_.set_ir_version(ir_version_for(opset_));
    model_.add_opset_import()->set_version(opset_);
    model_.set_producer_name("narrowcast");
    if (text_limit_) return;
    const ir::Metadata& metadata = module_.metadata;
    if (!metadata.documentation.empty()) model_.set_doc_string(metadata.documentation);
    if (!metadata.domain.empty()) model_.set_domain(metadata.domain);
    if (metadata.version != 0) model_.set_model_version(metadata.version);
    for (const auto& [key, value] : metadata.properties) {
      auto& entry = *model_.add_metadata_props();
      entry.set_key(key);
      entry.set_value(value);
    }
  }

  void write_shared_weights(onnx::GraphProto& graph) {
    for (const ir::Node& transpose : transposes_.nodes) {
      names_[transpose.output()] = value_names_.like(name_for(transpose.inputs[0]) + "_transposed");
      write_node(transpose, *graph.add_node());
    }
  }

  // Constants are written when first named, all to the main graph.
  std::string name_for(ValueId id) {
    if (id == kAbsent) return "";
    if (!names_[id].empty()) return names_[id];
    const ir::Value& value = module_.values[id];
    const char* unnamed = value.constant ? "constant" : "value";
    names_[id] = value_names_.like(value.name.empty() ? unnamed : value.name);
    if (value.constant) write_constant(value.constant, names_[id]);
    return names_[id];
  }

  void write_constant(const Tensor& tensor, const std::string& name) {
    onnx::GraphProto& graph = *model_.mutable_graph();
    if (text_limit_) {
      write_port({name, tensor.dtype(), tensor.shape()}, *graph.add_value_info());
      if (tensor.size() > *text_limit_) return;
    }
    onnx::TensorProto& proto = *graph.add_initializer();
    proto.set_name(name);
    // Shape inference in other tools cannot see external data, so small constants stay inside.
    constexpr int64_t kLeastBulk = 4096;
    if (text_limit_ || tensor.bytes() < kLeastBulk) {
      write_tensor(tensor, proto, text_limit_.has_value());
      return;
    }
    write_type(tensor, proto);
    bulk_.push_back({graph.initializer_size() - 1, tensor});
  }

  void write_identity(ValueId id, const std::string& name, onnx::GraphProto& graph) {
    onnx::NodeProto& node = *graph.add_node();
    node.set_op_type("Identity");
    node.add_input(name_for(id));
    node.add_output(name);
  }

  void write_node(const ir::Node& newest, onnx::NodeProto& proto) {
    ensure(is_onnx(newest.op) || text_limit_, "a file holds only ONNX's operators");
    const ir::Node node = in_form_of(module_, newest, opset_);
    proto.set_op_type(std::string(name_of(node.op)));
    if (!domain_name(node.op).empty()) proto.set_domain(std::string(domain_name(node.op)));
    if (!node.name.empty()) proto.set_name(node_names_.like(node.name));
    for (const ValueId input : node.inputs) proto.add_input(name_for(input));
    for (const ValueId output : node.outputs) proto.add_output(name_for(output));
    for (const auto& [name, value] : node.attributes) {
      onnx::AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(name);
      if (node.op == ir::Op::Optional) {
        // Its one attribute is the type of what it would hold.
        onnx::ValueInfoProto held;
        write_port({"", present(module_.dtype(node.output()))}, held);
        attribute.set_type(onnx::AttributeProto::TYPE_PROTO);
        *attribute.mutable_tp() = held.type();
      } else {
        write_attribute(value, attribute);
      }
    }
    for (size_t i = 0; i < newest.bodies.size(); ++i) {
      constexpr const char* kBranches[] = {"then_branch", "else_branch"};
      onnx::AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(node.op == ir::Op::If ? kBranches[i] : "body");
      attribute.set_type(onnx::AttributeProto::GRAPH);
      attribute.mutable_g()->set_name(attribute.name());
      write_body(newest.bodies[i], *attribute.mutable_g());
    }
  }

  void write_attribute(const ir::Attribute& value, onnx::AttributeProto& proto) const {
    using Kind = onnx::AttributeProto;
    if (const auto* integer = std::get_if<int64_t>(&value)) {
      proto.set_type(Kind::INT);
      proto.set_i(*integer);
    } else if (const auto* real = std::get_if<float>(&value)) {
      proto.set_type(Kind::FLOAT);
      proto.set_f(*real);
    } else if (const auto* text = std::get_if<std::string>(&value)) {
      proto.set_type(Kind::STRING);
      proto.set_s(*text);
    } else if (const auto* integers = std::get_if<ir::Ints>(&value)) {
      proto.set_type(Kind::INTS);
      proto.mutable_ints()->Add(integers->begin(), integers->end());
    } else if (const auto* reals = std::get_if<std::vector<float>>(&value)) {
      proto.set_type(Kind::FLOATS);
      proto.mutable_floats()->Add(reals->begin(), reals->end());
    } else if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) {
      proto.set_type(Kind::STRINGS);
      proto.mutable_strings()->Add(texts->begin(), texts->end());
    } else {
      proto.set_type(Kind::TENSOR);
      write_tensor(std::get<Tensor>(value), *proto.mutable_t(), text_limit_.has_value());
    }
  }

  void write_body(const ir::Graph& body, onnx::GraphProto& graph) {
    for (const ValueId input : body.inputs) {
      // ONNX Runtime needs a shape for the iteration number and the condition.
      const auto shape = graph.input_size() < 2 ? std::optional(Shape{}) : std::nullopt;
      write_port({name_for(input), module_.dtype(input), shape}, *graph.add_input());
    }
    std::unordered_set<ValueId> unreturned;
    for (const ir::Node& node : body.nodes) {
      write_node(node, *graph.add_node());
      unreturned.insert(node.outputs.begin(), node.outputs.end());
    }
    // Each output of a body must be the result of a node of its own.
    for (const ValueId output : body.outputs) {
      std::string name = name_for(output);
      if (unreturned.erase(output) == 0) {
        name = value_names_.like(name);
        write_identity(output, name, graph);
      }
      const std::optional<Shape> shape = body.declared_shape(graph.output_size());
      write_port({name, module_.dtype(output), shape}, *graph.add_output());
    }
  }

  const ir::Module& module_;
  std::optional<int64_t> text_limit_;
  ir::Graph transposes_;
  int64_t opset_;
  std::vector<std::string> names_;
  Names value_names_;
  Names node_names_;
  onnx::ModelProto model_;
  std::vector<Export::Bulk> bulk_;
};

}  // namespace

Export export_module(ir::Module module) {
  expand_into_onnx(module);
  return Exporter(module, std::nullopt).write();
}

onnx::ModelProto to_printable_proto(const ir::Module& module, int64_t most_elements) {
  return Exporter(module, most_elements).write().model;
}

}  // namespace narrowcast::onnx_io
