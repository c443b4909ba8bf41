#include "narrowcast/graph_builder.h"

#include <fmt/format.h>

#include "api/graph_builder_state.h"
#include "base/errors.h"
#include "ir/verifier.h"
#include "onnx_io/node_form.h"
#include "onnx_io/onnx_io.h"
#include "onnx_io/schemas.h"
#include "onnx_io/versions.h"
#include "passes/passes.h"

namespace narrowcast {
namespace {

using ir::Op;

// Earlier opsets spell some of today's operators alike and mean something else by them.
constexpr int64_t kLowestOpset = 21;

Op find_operator(std::string_view type) {
  for (const ir::Domain domain : {ir::Domain::kOnnx, ir::Domain::kBuilder}) {
    const std::optional<Op> op = ir::find_op(domain, type);
    if (!op) continue;
    if (*op == Op::Constant) fail("Constant is no node here; use constant()");
    return *op;
  }
  fail("operator {} is not supported; `narrowcast operators` lists those that are",
       in_quotes(type));
}

bool has_port(const std::vector<Port>& ports, const std::string& name) {
  return std::ranges::count(ports, name, &Port::name) > 0;
}

void check_new_name(const ir::Module& module, const std::string& name) {
  if (name.empty()) fail("it needs a name");
  if (has_port(module.inputs, name)) fail("an input has that name already");
  if (has_port(module.outputs, name)) fail("an output has that name already");
}

// Reports name a node by its first result.
void name_results(ir::Module& module) {
  for (const ir::Node& node : module.graph.nodes) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      std::string& name = module.values[node.outputs[i]].name;
      if (!name.empty()) continue;
      name = node.name.empty() ? fmt::format("value_{}", node.outputs[i]) : node.name;
      if (i > 0) name += fmt::format(":{}", i);
    }
  }
}

}  // namespace

ir::ValueId GraphBuilder::State::id_of(const Value& value) const {
  if (value && value.state_.get() != this) fail("the value belongs to another builder");
  return value ? value.id_ : ir::kAbsent;
}

GraphBuilder::Value GraphBuilder::State::value_of(ir::ValueId id) const {
  Value value;
  value.state_ = shared_from_this();
  value.id_ = id;
  return value;
}

GraphBuilder::Value::Value() = default;

DType GraphBuilder::Value::dtype() const {
  return state_ ? state_->module.dtype(id_) : DType::kNone;
}

std::optional<Shape> GraphBuilder::Value::shape() const {
  return state_ ? state_->module.shape(id_) : std::nullopt;
}

GraphBuilder::GraphBuilder(std::string name) : state_(std::make_shared<State>()) {
  state_->module.opset = kLowestOpset;
  state_->module.metadata.graph_name = std::move(name);
}

GraphBuilder::Value GraphBuilder::input(const Port& port) {
  return with_context("input " + in_quotes(port.name), [&] {
    check_new_name(state_->module, port.name);
    if (port.dtype == DType::kNone) fail("it needs an element type");
    const Shape shape = port.shape.value_or(Shape{});
    for (const int64_t size : shape) {
      if (size < kDynamic) fail("a dimension cannot be {}", size);
    }
    shape.elements();
    Port declared = port;
    declared.dimension_names.resize(shape.size());
    return state_->value_of(state_->builder.add_input(declared));
  });
}

void GraphBuilder::output(const std::string& name, const Value& value) {
  with_context("output " + in_quotes(name), [&] {
    check_new_name(state_->module, name);
    if (!value) fail("it needs a value");
    const ir::ValueId id = state_->id_of(value);
    if (std::string& own = state_->module.values[id].name; own.empty()) own = name;
    state_->builder.add_output(name, id);
  });
}

GraphBuilder::Value GraphBuilder::constant(const Tensor& tensor, std::string name) {
  if (!tensor) fail("a constant needs a tensor");
  return state_->value_of(state_->builder.constant(tensor.clone(), std::move(name)));
}

GraphBuilder::Value GraphBuilder::scalar(double number, DType dtype) {
  if (dtype == DType::kNone) fail("a scalar needs an element type");
  const Tensor element = Tensor::scalar(number).contiguous(dtype);
  if (!is_float(dtype) && element.to_vector<double>()[0] != number) {
    fail("{} cannot hold {}", name_of(dtype), number);
  }
  return constant(element);
}

GraphBuilder::Value GraphBuilder::ints(const std::vector<int64_t>& numbers) {
  return state_->value_of(state_->builder.ints(numbers));
}

GraphBuilder::Value GraphBuilder::op(std::string_view type, const std::vector<Value>& operands,
                                     const Attributes& attributes, std::string name) {
  return op(1, type, operands, attributes, std::move(name))[0];
}

std::vector<GraphBuilder::Value> GraphBuilder::op(size_t count, std::string_view type,
                                                  const std::vector<Value>& operands,
                                                  const Attributes& attributes, std::string name) {
  ir::Module& module = state_->module;
  if (name.empty()) name = fmt::format("{}_{}", type, module.graph.nodes.size());
  const std::string origin = fmt::format("node {} ({})", in_quotes(name), type);
  ir::Node node{.op = find_operator(type), .name = std::move(name)};
  return with_context(origin, [&] {
    constexpr size_t kMostResults = 1 << 16;
    if (count == 0 || count > kMostResults) fail("it cannot have {} outputs", count);
    for (const Value& operand : operands) {
      node.inputs.push_back(with_context(fmt::format("input {}", node.inputs.size()),
                                         [&] { return state_->id_of(operand); }));
    }
    for (const auto& [key, attribute] : attributes) {
      const auto* tensor = std::get_if<Tensor>(&attribute.value);
      if (tensor && !*tensor) fail("attribute {} needs a tensor", in_quotes(key));
      node.attributes.set(key, tensor ? ir::Attribute(tensor->clone()) : attribute.value);
    }
    node.outputs.resize(count, ir::kAbsent);
    int64_t opset = kLowestOpset;
    if (is_onnx(node.op)) {
      onnx_io::fit_newest_form(module, node);
      // It means what it does in the first opset that holds it, whatever later ones changed.
      while (onnx_io::find_misfit(module, node, opset)) ++opset;
    }
    std::vector<Value> results;
    for (ir::ValueId& output : node.outputs) {
      output = module.add({});
      if (results.size() < count) results.push_back(state_->value_of(output));
    }
    state_->builder.set_origin(origin);
    onnx_io::emit_newest(state_->builder, std::move(node), opset);
    return results;
  });
}

GraphBuilder::LstmStates GraphBuilder::packed_lstm(const Value& x, const Value& lengths,
                                                   const Value& weight_x, const Value& weight_h,
                                                   const LstmOptions& options) {
  std::vector<std::string> activations = options.activations;
  std::ranges::replace(activations, std::string("identity"), std::string("Affine"));
  const std::vector<Value> results =
      op(2, "PackedLSTM", {x, lengths, weight_x, weight_h, options.bias, options.h0, options.c0},
         {{"reverse", options.reverse},
          {"activations", activations},
          {"schedule", options.schedule},
          {"fp32_output", options.fp32_output}});
  return {results[0], results[1]};
}

Model GraphBuilder::build() const {
  ir::Module module = state_->module;
  if (module.outputs.empty()) fail("the graph has no outputs; name one with output()");
  passes::eliminate_dead_code(module);
  name_results(module);
  ir::verify(module);
  const int64_t bytes = std::ssize(onnx_io::serialize(module));
  return {std::move(module), bytes};
}

}  // namespace narrowcast
