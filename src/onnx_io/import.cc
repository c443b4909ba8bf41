#include <onnx/defs/parser.h>
#include <onnx/onnx_pb.h>

#include <unordered_map>

#include "base/errors.h"
#include "ir/verifier.h"
#include "onnx_io/node_order.h"
#include "onnx_io/onnx_io.h"
#include "onnx_io/schemas.h"
#include "onnx_io/tensors.h"
#include "onnx_io/versions.h"
#include "ops/registry.h"

namespace narrowcast::onnx_io {
namespace {

namespace fs = std::filesystem;
using ir::kAbsent;
using ir::Op;
using ir::ValueId;
using ir::ValueIds;

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

int64_t default_opset(const onnx::ModelProto& proto) {
  for (const auto& entry : proto.opset_import()) {
    if (!is_default_domain(entry.domain())) continue;
    if (entry.version() < kOldestOpset || entry.version() > newest_opset()) {
      fail("opset {} is not supported; expected {} to {}", entry.version(), kOldestOpset,
           newest_opset());
    }
    return entry.version();
  }
  fail("the model names no opset for ONNX's default domain, so it is incomplete");
}

Port read_port(const onnx::ValueInfoProto& info) {
  Port port{.name = info.name()};
  if (info.type().value_case() == onnx::TypeProto::VALUE_NOT_SET) return port;
  if (!info.type().has_tensor_type()) fail("only tensors are supported, not sequences or maps");
  const auto& type = info.type().tensor_type();
  if (type.elem_type() != 0) port.dtype = ir::dtype_numbered(type.elem_type());
  if (!type.has_shape()) return port;
  Shape shape;
  for (const auto& dim : type.shape().dim()) {
    shape.push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : kDynamic);
    port.dimension_names.push_back(dim.dim_param());
  }
  port.shape = shape;
  return port;
}

// The value of a Constant node, whichever attribute holds it.
Tensor constant_value(const ir::Attributes& attributes) {
  if (const auto* value = attributes.find<Tensor>("value")) return *value;
  if (const auto* value = attributes.find<float>("value_float")) return Tensor::scalar(*value);
  if (const auto* value = attributes.find<int64_t>("value_int")) return Tensor::scalar(*value);
  if (const auto* values = attributes.find<std::vector<float>>("value_floats")) {
    return Tensor::of({std::ssize(*values)}, *values);
  }
  if (const auto* values = attributes.find<ir::Ints>("value_ints")) {
    return Tensor::of({std::ssize(*values)}, *values);
  }
  fail("expected a numeric value");
}

class Importer {
 public:
  Importer(ir::Module& module, const std::optional<fs::path>& path)
      : module_(module), builder_(module), tensors_(path) {}

  void read_main(onnx::GraphProto& graph) {
    scopes_.emplace_back();
    read_constants(graph);
    for (const auto& info : graph.input()) {
      // Old files list their weights as inputs too.
      if (module_.constant(find(info.name()))) continue;
      with_context("input " + in_quotes(info.name()), [&] {
        const Port port = read_port(info);
        if (port.dtype == DType::kNone) fail("it has no element type");
        bind(port.name, builder_.add_input(port));
      });
    }
    module_.graph.outputs = read_nodes(graph);
    module_.metadata.files = tensors_.files();
    module_.metadata.external_bytes = tensors_.external_bytes();
    if (graph.output().empty()) fail("the graph has no outputs");
    for (int i = 0; i < graph.output_size(); ++i) {
      with_context("output " + in_quotes(graph.output(i).name()), [&] {
        Port port = read_port(graph.output(i));
        const DType computed = module_.dtype(module_.graph.outputs[i]);
        if (port.dtype != DType::kNone && port.dtype != computed) {
          fail("it is declared {}, but is {}", name_of(port.dtype), name_of(computed));
        }
        port.dtype = computed;
        module_.outputs.push_back(std::move(port));
      });
    }
  }

 private:
  ValueId find(const std::string& name) const {
    for (size_t depth = scopes_.size(); depth-- > 0;) {
      const auto found = scopes_[depth].find(name);
      if (found != scopes_[depth].end()) return found->second;
    }
    return kAbsent;
  }

  ValueId require(const std::string& name) const {
    const ValueId id = find(name);
    if (id == kAbsent) fail("no input, weight or node defines {}", in_quotes(name));
    return id;
  }

  ValueId bind(const std::string& name, ValueId id) {
    if (!scopes_.back().emplace(name, id).second) fail("{} is defined twice", in_quotes(name));
    return id;
  }

  void read_constants(onnx::GraphProto& graph) {
    if (graph.sparse_initializer_size() > 0) fail("sparse weights are not supported");
    for (onnx::TensorProto& proto : *graph.mutable_initializer()) {
      with_context("weight " + in_quotes(proto.name()), [&] {
        bind(proto.name(), module_.add_constant(tensors_.read(proto), proto.name()));
      });
    }
  }

  ValueIds read_nodes(onnx::GraphProto& graph) {
    for (const int index : running_order(graph)) {
      const std::string origin = describe(graph.node(index));
      builder_.set_origin(origin);
      with_context(origin, [&] { read_node(*graph.mutable_node(index)); });
    }
    ValueIds outputs;
    for (const auto& info : graph.output()) outputs.push_back(require(info.name()));
    return outputs;
  }

  void read_node(onnx::NodeProto& proto) {
    const std::optional<Op> op = ir::find_op(ir::Domain::kOnnx, proto.op_type());
    if (!is_default_domain(proto.domain())) {
      fail("operators of domain {} are not supported; expected ONNX's default domain",
           in_quotes(proto.domain()));
    }
    if (!op || !ops::is_supported(*op)) {
      fail("this operator is not supported; `narrowcast operators` lists those that are");
    }
    check_form(proto, module_.opset);
    ir::Node node{.op = *op, .name = proto.name()};
    for (const std::string& name : proto.input()) {
      node.inputs.push_back(name.empty() ? kAbsent : require(name));
    }
    if (*op == Op::If || *op == Op::Loop) node.bodies.resize(*op == Op::If ? 2 : 1);
    for (onnx::AttributeProto& attribute : *proto.mutable_attribute()) {
      read_attribute(attribute, node);
    }
    if (*op == Op::Constant) {
      bind(proto.output(0), module_.add_constant(constant_value(node.attributes), proto.output(0)));
      return;
    }
    if (const auto misfit = find_misfit(module_, node, module_.opset)) fail("{}", *misfit);
    for (const std::string& name : proto.output()) {
      node.outputs.push_back(name.empty() ? kAbsent : bind(name, module_.add({name})));
    }
    emit_newest(builder_, std::move(node), module_.opset);
  }

  void read_attribute(onnx::AttributeProto& proto, ir::Node& node) {
    const auto set = [&](ir::Attribute value) {
      node.attributes.set(proto.name(), std::move(value));
    };
    using Kind = onnx::AttributeProto;
    const auto kind = proto.type();
    if (kind == Kind::INT) {
      set(proto.i());
    } else if (kind == Kind::FLOAT) {
      set(proto.f());
    } else if (kind == Kind::STRING) {
      set(proto.s());
    } else if (kind == Kind::INTS) {
      set(ir::Ints(proto.ints().begin(), proto.ints().end()));
    } else if (kind == Kind::FLOATS) {
      set(std::vector<float>(proto.floats().begin(), proto.floats().end()));
    } else if (kind == Kind::STRINGS) {
      set(std::vector<std::string>(proto.strings().begin(), proto.strings().end()));
    } else if (kind == Kind::TENSOR) {
      set(tensors_.read(*proto.mutable_t()));
    } else if (kind == Kind::GRAPH && !node.bodies.empty()) {
      node.bodies.at(proto.name() == "else_branch" ? 1 : 0) = read_body(*proto.mutable_g(), node);
    } else {
      fail("attribute {} is of a kind that is not supported", in_quotes(proto.name()));
    }
  }

  ir::Graph read_body(onnx::GraphProto& graph, const ir::Node& owner) {
    scopes_.emplace_back();
    read_constants(graph);
    ValueIds inputs;
    for (const auto& info : graph.input()) {
      inputs.push_back(bind(info.name(), module_.add({info.name()})));
    }
    if (owner.op == Op::Loop) builder_.type_loop_inputs(owner, inputs);
    ir::Graph body = builder_.body(inputs, [&] { return read_nodes(graph); });
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      body.declared_shapes.push_back(read_port(graph.output(static_cast<int>(i))).shape);
    }
    scopes_.pop_back();
    return body;
  }

  ir::Module& module_;
  ops::Builder builder_;
  TensorReader tensors_;
  std::vector<std::unordered_map<std::string, ValueId>> scopes_;
};

ir::Module import_model(onnx::ModelProto& proto, const std::optional<fs::path>& path) {
  ir::Module module;
  module.opset = default_opset(proto);
  module.metadata = {proto.graph().name(), proto.doc_string(), proto.domain(),
                     proto.model_version()};
  for (const auto& entry : proto.metadata_props()) {
    module.metadata.properties.emplace_back(entry.key(), entry.value());
  }
  Importer(module, path).read_main(*proto.mutable_graph());
  ir::verify(module);
  return module;
}

}  // namespace

ir::Module load(const fs::path& path) {
  const MappedFile file = map_file(path);
  return with_context(printable(path.string()), [&] { return parse(file.bytes, path); });
}

ir::Module parse(std::string_view bytes, const std::optional<fs::path>& path) {
  if (bytes.empty()) fail("expected an ONNX model, but the file is empty");
  if (bytes.starts_with("version https://git-lfs")) {
    fail("expected an ONNX model, but this is a Git LFS pointer; run `git lfs pull` to fetch it");
  }
  onnx::ModelProto proto;
  if (bytes.size() > INT32_MAX || !proto.ParseFromString(bytes) || !proto.has_graph()) {
    constexpr char kIrVersionTag = 0x08;  // The field that writers put first.
    if (bytes[0] != kIrVersionTag) fail("expected an ONNX model, but this is another kind of file");
    fail("this ONNX model is truncated or damaged, or its subgraphs are nested over 30 deep");
  }
  return import_model(proto, path);
}

ir::Module parse_text(const std::string& text) {
  onnx::ModelProto proto;
  const auto status = onnx::OnnxParser::Parse(proto, text.c_str());
  if (!status.IsOK()) fail("{}", printable(status.ErrorMessage()));
  return import_model(proto, std::nullopt);
}

std::pair<std::string, Tensor> parse_tensor(std::string_view bytes) {
  onnx::TensorProto proto;
  if (!proto.ParseFromString(bytes)) fail("expected a serialised ONNX tensor");
  return {proto.name(), TensorReader().read(proto)};
}

}  // namespace narrowcast::onnx_io
