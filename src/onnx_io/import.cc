#include "onnx_io/import.h"

#include <fmt/format.h>
#include <onnx/onnx_pb.h>

#include <unordered_map>

#include "base/errors.h"
#include "ir/verifier.h"
#include "onnx_io/functions.h"
#include "onnx_io/literals.h"
#include "onnx_io/loops.h"
#include "onnx_io/node_order.h"
#include "onnx_io/onnx_io.h"
#include "onnx_io/opset6.h"
#include "onnx_io/other_domains.h"
#include "onnx_io/ports.h"
#include "onnx_io/schemas.h"
#include "onnx_io/scikit_learn.h"
#include "onnx_io/tensors.h"
#include "onnx_io/versions.h"
#include "rewrite/noise.h"

namespace narrowcast::onnx_io {
namespace {

using ir::kAbsent;
using ir::Op;
using ir::ValueId;
using ir::ValueIds;

using Opsets = google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>;

// Where the domain is listed more than once, the highest version holds.
std::optional<int64_t> default_opset(const Opsets& opsets) {
  std::optional<int64_t> highest;
  for (const auto& entry : opsets) {
    if (!is_default_domain(entry.domain())) continue;
    const int64_t version = entry.version();
    if (version < 1 || version > kNewestOpset) {
      fail("opset {} is not supported; expected 1 to {}{}", version, kNewestOpset,
           version < 1 ? "" : ". Export the model for one of those, or use onnx.version_converter");
    }
    highest = std::max(highest.value_or(version), version);
  }
  return highest;
}

bool is_body(Op op, std::string_view attribute) {
  if (op == Op::If) return attribute == "then_branch" || attribute == "else_branch";
  return (op == Op::Loop || op == Op::Scan || op == Op::SequenceMap) && attribute == "body";
}

std::vector<std::optional<Shape>> declared_shapes(const onnx::GraphProto& body) {
  std::vector<std::optional<Shape>> shapes;
  for (const auto& info : body.output()) shapes.push_back(read_port("", info.type()).shape);
  return shapes;
}

// PyTorch's exporter lists the modules around a node, and then its call: "['', 'a', 'a.b',
// 'linear']".
std::map<std::string, std::string> read_scopes(const onnx::GraphProto& graph) {
  std::map<std::string, std::string> scopes;
  for (const onnx::NodeProto& node : graph.node()) {
    for (const auto& entry : node.metadata_props()) {
      if (entry.key() != "pkg.torch.onnx.name_scopes" || node.name().empty()) continue;
      const size_t end = entry.value().rfind("', '");
      const std::string modules = entry.value().substr(0, end == std::string::npos ? 0 : end);
      scopes[node.name()] = modules.substr(modules.rfind('\'') + 1);
    }
  }
  return scopes;
}

class Importer {
 public:
  Importer(ir::Module& module, onnx::ModelProto& model, TensorReader tensors)
      : module_(module),
        model_(model),
        builder_(module),
        tensors_(std::move(tensors)),
        functions_(model) {}

  void read_main() {
    onnx::GraphProto& graph = *model_.mutable_graph();
    refuse_maps_and_text(model_);
    functions_.check_usable(graph);
    frame_.opset = default_opset(model_.opset_import());
    module_.opset = frame_.opset.value_or(kOldestOpset);
    frame_.scopes.emplace_back();
    read_constants(graph);
    for (const auto& info : graph.input()) {
      with_context("input " + in_quotes(info.name()), [&] { read_input(info); });
    }
    module_.graph.outputs = read_nodes(graph);
    module_.metadata.files = tensors_.files();
    module_.metadata.external_bytes = tensors_.external_bytes();
    if (graph.output().empty()) fail("the graph has no outputs");
    for (int i = 0; i < graph.output_size(); ++i) {
      with_context("output " + in_quotes(graph.output(i).name()), [&] {
        Port port = read_port(graph.output(i).name(), graph.output(i).type());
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
  // The main graph, or one call of a function.
  struct Frame {
    std::optional<int64_t> opset;
    // The prefix for the names of its nodes and values.
    std::string prefix;
    // The call's attributes, which attribute references resolve to.
    std::unordered_map<std::string, onnx::AttributeProto*> attributes;
    // The names that each open graph defines. An input that the call leaves out is kAbsent.
    std::vector<std::unordered_map<std::string, ValueId>> scopes;
  };

  ValueId require(const std::string& name) const {
    for (size_t depth = frame_.scopes.size(); depth-- > 0;) {
      const auto found = frame_.scopes[depth].find(name);
      if (found != frame_.scopes[depth].end()) return found->second;
    }
    fail("no input, weight or node defines {}", in_quotes(name));
  }

  ValueId bind(const std::string& name, ValueId id) {
    if (!frame_.scopes.back().emplace(name, id).second) {
      fail("{} is defined twice", in_quotes(name));
    }
    return id;
  }

  void bind_constant(const std::string& name, Tensor tensor) {
    bind(name, module_.add_constant(std::move(tensor), frame_.prefix + name));
  }

  // Gives the node's names to results that were computed by other nodes, from value `first_new` on.
  void bind_results(const onnx::NodeProto& proto, const ValueIds& results, size_t first_new) {
    if (proto.output_size() > std::ssize(results)) {
      fail("it has {} outputs, but its body has {}", proto.output_size(), results.size());
    }
    for (int i = proto.output_size(); i-- > 0;) {
      if (proto.output(i).empty()) continue;
      const ValueId id = bind(proto.output(i), results[i]);
      if (std::cmp_greater_equal(id, first_new))
        module_.values[id].name = frame_.prefix + proto.output(i);
    }
  }

  void read_input(const onnx::ValueInfoProto& info) {
    Port port = read_port(info.name(), info.type());
    const auto weight = frame_.scopes[0].find(port.name);
    if (weight != frame_.scopes[0].end() && module_.constant(weight->second)) {
      // Before IR version 4, every weight had to be listed as an input.
      port.dtype = module_.dtype(weight->second);
      if (model_.ir_version() >= 4) module_.metadata.overridable.emplace_back(port, weight->second);
      return;
    }
    if (port.dtype == DType::kNone) fail("it has no element type");
    const ValueId id = bind(port.name, builder_.add_input(port));
    // Declared shapes inside a sequence are unreliable, and other runtimes do not enforce them.
    if (is_sequence(port.dtype)) module_.values[id].type.shape.reset();
  }

  void read_constants(onnx::GraphProto& graph) {
    const auto read = [this](const std::string& name, auto& proto) {
      with_context("weight " + in_quotes(name),
                   [&] { bind_constant(name, literals_.read(proto)); });
    };
    for (auto& proto : *graph.mutable_initializer()) read(proto.name(), proto);
    for (auto& proto : *graph.mutable_sparse_initializer()) read(proto.values().name(), proto);
  }

  ValueIds read_nodes(onnx::GraphProto& graph) {
    for (const int index : running_order(graph)) {
      onnx::NodeProto& node = *graph.mutable_node(index);
      const std::string origin = describe(node, frame_.prefix);
      builder_.set_origin(origin);
      with_context(origin, [&] {
        if (Functions::Function* function = functions_.called_by(node)) {
          read_call(node, *function);
        } else {
          read_node(node);
        }
      });
    }
    ValueIds outputs;
    for (const auto& info : graph.output()) {
      if (outputs.emplace_back(require(info.name())) == kAbsent) {
        fail("output {} is an input that was left out", in_quotes(info.name()));
      }
    }
    return outputs;
  }

  // Reads `graph` into the builder's, with `arguments` as its inputs.
  ValueIds read_with(onnx::GraphProto& graph, const ValueIds& arguments) {
    if (graph.input_size() != std::ssize(arguments)) {
      fail("its body takes {} inputs, but is given {}", graph.input_size(), arguments.size());
    }
    frame_.scopes.emplace_back();
    read_constants(graph);
    for (int i = 0; i < graph.input_size(); ++i) bind(graph.input(i).name(), arguments[i]);
    ValueIds outputs = read_nodes(graph);
    frame_.scopes.pop_back();
    return outputs;
  }

  ValueIds operands_of(const onnx::NodeProto& proto) const {
    ValueIds operands;
    for (const auto& name : proto.input())
      operands.push_back(name.empty() ? kAbsent : require(name));
    return operands;
  }

  // The attribute that holds `proto`'s value. Null if it refers to one that the call left out.
  onnx::AttributeProto* resolve(onnx::AttributeProto& proto) const {
    if (proto.ref_attr_name().empty()) return &proto;
    const auto found = frame_.attributes.find(proto.ref_attr_name());
    if (found == frame_.attributes.end()) return nullptr;
    if (found->second->type() != proto.type() || proto.type() == onnx::AttributeProto::GRAPH) {
      fail("attribute {} is a graph, or of another kind than {} takes",
           in_quotes(proto.ref_attr_name()), in_quotes(proto.name()));
    }
    return found->second;
  }

  void read_call(onnx::NodeProto& proto, Functions::Function& function) {
    constexpr size_t kLongestPrefix = 200;
    ValueIds arguments = operands_of(proto);
    arguments.resize(std::max<size_t>(arguments.size(), function.body.input_size()), kAbsent);
    Frame inner{default_opset(function.signature->opset_import()),
                frame_.prefix + label_of(proto) + "/"};
    if (!inner.opset) inner.opset = frame_.opset;
    module_.opset = std::max(module_.opset, inner.opset.value_or(0));
    const size_t first_new = module_.values.size();
    if (inner.prefix.size() > kLongestPrefix) inner.prefix = fmt::format("call_{}/", first_new);
    for (auto& usual : *function.signature->mutable_attribute_proto()) {
      inner.attributes[usual.name()] = &usual;
    }
    for (auto& attribute : *proto.mutable_attribute()) {
      if (auto* given = resolve(attribute)) inner.attributes[attribute.name()] = given;
    }
    std::swap(frame_, inner);
    const ValueIds results = read_with(function.body, arguments);
    std::swap(frame_, inner);
    bind_results(proto, results, first_new);
  }

  void read_node(onnx::NodeProto& proto) {
    const Op named = find_supported(proto).value();  // NOLINT(*-optional-access): it was surveyed.
    if (!frame_.opset && domain_of(named) != ir::Domain::kMl)
      fail("the model names no opset for ONNX's default domain, so it is incomplete");
    const auto [op, opset] = meaning_of(named, frame_.opset.value_or(kOldestOpset));
    if (is_onnx(op)) check_form(proto, opset);
    ir::Node node{.op = op, .inputs = operands_of(proto)};
    if (!proto.name().empty()) node.name = frame_.prefix + proto.name();
    // An operand that a call left out counts as one that the node leaves out.
    trim_inputs(node);
    std::array<onnx::GraphProto*, 2> bodies{};
    for (onnx::AttributeProto& attribute : *proto.mutable_attribute()) {
      onnx::AttributeProto* given = resolve(attribute);
      if (!given) {
        check_optional(op, attribute.name(), opset);
      } else if (is_body(op, attribute.name())) {
        bodies[attribute.name() == "else_branch" ? 1 : 0] = given->mutable_g();
      } else {
        node.attributes.set(attribute.name(), literals_.read(*given));
      }
    }
    if (op == Op::Constant) {
      bind_constant(proto.output(0), constant_value(node.attributes));
      return;
    }
    if (!is_onnx(op)) {
      fit_listed_form(module_, node);
    } else if (const auto misfit = find_misfit(module_, node, opset)) {
      fail("{}", *misfit);
    }
    if (op == Op::Scan || op == Op::SequenceMap) {
      const size_t first_new = module_.values.size();
      const auto read = [&](const ValueIds& arguments) { return read_with(*bodies[0], arguments); };
      const UnreadBody body{read, declared_shapes(*bodies[0])};
      bind_results(proto,
                   op == Op::Scan ? emit_scan(builder_, node, body, opset)
                                  : emit_sequence_map(builder_, node, body),
                   first_new);
      return;
    }
    for (onnx::GraphProto* body : bodies) {
      if (body) node.bodies.push_back(read_body(*body, node));
    }
    for (const std::string& name : proto.output()) {
      node.outputs.push_back(name.empty() ? kAbsent
                                          : bind(name, module_.add({frame_.prefix + name})));
    }
    if (domain_of(op) == ir::Domain::kMl) {
      emit_ml(builder_, std::move(node));
      return;
    }
    if (opset < kOldestOpset) raise_from_opset_6(builder_, node);
    emit_newest(builder_, std::move(node), opset);
  }

  ir::Graph read_body(onnx::GraphProto& graph, const ir::Node& owner) {
    ValueIds inputs;
    for (const auto& info : graph.input())
      inputs.push_back(module_.add({frame_.prefix + info.name()}));
    if (owner.op == Op::Loop) builder_.type_loop_inputs(owner, inputs);
    if (owner.op == Op::If && !inputs.empty()) fail("a branch cannot have inputs");
    ir::Graph body = builder_.body(inputs, [&] {
      ValueIds arguments = inputs;
      // A body may ask for its iteration number and its condition as vectors of one element.
      for (int i = 0; i < std::min(graph.input_size(), 2); ++i) {
        if (graph.input(i).type().tensor_type().shape().dim_size() != 1) continue;
        arguments[i] = builder_.add(Op::Reshape, {inputs[i], builder_.ints({1})});
      }
      return read_with(graph, arguments);
    });
    body.declared_shapes = declared_shapes(graph);
    return body;
  }

  ir::Module& module_;
  onnx::ModelProto& model_;
  ops::Builder builder_;
  TensorReader tensors_;
  Literals literals_{tensors_};
  Functions functions_;
  Frame frame_;
};

}  // namespace

ir::Module import_model(onnx::ModelProto& proto, TensorReader tensors) {
  ir::Module module;
  module.metadata = {proto.graph().name(), proto.doc_string(), proto.domain(),
                     proto.model_version(), proto.producer_name()};
  for (const auto& entry : proto.metadata_props()) {
    module.metadata.properties.emplace_back(entry.key(), entry.value());
  }
  module.metadata.scopes = read_scopes(proto.graph());
  Importer(module, proto, std::move(tensors)).read_main();
  assign_noise_streams(module);
  ir::verify(module);
  return module;
}

}  // namespace narrowcast::onnx_io
