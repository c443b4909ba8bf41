#include "onnx_io/versions.h"

#include "base/errors.h"
#include "tensor/reader.h"

namespace narrowcast::onnx_io {
namespace {

using ir::kAbsent;
using ir::Node;
using ir::Op;

// An attribute that became operand number `operand` in opset `since`.
struct Moved {
  Op op;
  int64_t since;
  std::string_view attribute;
  size_t operand;
};

constexpr Moved kMoved[] = {
    {Op::Slice, 10, "starts", 1},
    {Op::Slice, 10, "ends", 2},
    {Op::Slice, 10, "axes", 3},
    {Op::Clip, 11, "min", 1},
    {Op::Clip, 11, "max", 2},
    {Op::Pad, 11, "pads", 1},
    {Op::Pad, 11, "value", 2},
    {Op::Dropout, 12, "ratio", 1},
    {Op::Squeeze, 13, "axes", 1},
    {Op::Unsqueeze, 13, "axes", 1},
    {Op::Split, 13, "split", 1},
    {Op::ReduceSum, 13, "axes", 1},
    {Op::ReduceMean, 18, "axes", 1},
    {Op::ReduceMax, 18, "axes", 1},
    {Op::ReduceMin, 18, "axes", 1},
    {Op::ReduceProd, 18, "axes", 1},
    {Op::ReduceL1, 18, "axes", 1},
    {Op::ReduceL2, 18, "axes", 1},
    {Op::ReduceSumSquare, 18, "axes", 1},
    {Op::ReduceLogSumExp, 18, "axes", 1},
};

void attributes_to_operands(ops::Builder& builder, Node& node, int64_t opset) {
  for (const Moved& moved : kMoved) {
    if (moved.op != node.op || opset >= moved.since || !node.attributes.has(moved.attribute)) {
      continue;
    }
    node.inputs.resize(std::max(node.inputs.size(), moved.operand + 1), kAbsent);
    const auto* list = node.attributes.find<ir::Ints>(moved.attribute);
    node.inputs[moved.operand] = list ? builder.ints(*list)
                                      : builder.scalar(node.attributes.real(moved.attribute, 0),
                                                       builder.module().dtype(node.inputs[0]));
    node.attributes.erase(moved.attribute);
  }
}

// Before opset 13 the axes from `axis` on were normalised as one.
void emit_old_softmax(ops::Builder& builder, Node node) {
  const ir::ValueId x = node.inputs[0];
  const int64_t axis = node.attributes.integer("axis", 1);
  if (axis == -1 || axis + 1 == builder.module().rank(x)) {
    node.attributes.set("axis", axis);
    builder.emit(std::move(node));
    return;
  }
  const ir::ValueIds outputs = node.outputs;
  node.inputs = {builder.add(Op::Flatten, {x}, {{"axis", axis}})};
  node.attributes.set("axis", 1);
  const ir::ValueId rows = builder.add(std::move(node), 1)[0];
  builder.emit(
      {.op = Op::Reshape, .inputs = {rows, builder.add(Op::Shape, {x})}, .outputs = outputs});
}

void update_resize(ops::Builder& builder, Node& node) {
  node.inputs = {node.inputs[0], builder.constant(Tensor::empty(DType::kF32, {0})), node.inputs[1]};
  node.attributes.set("coordinate_transformation_mode", "asymmetric");
  // The old text does not say which neighbour is nearest. ONNX Runtime rounds up when shrinking.
  const Tensor* scales = builder.module().constant(node.inputs[2]);
  const std::vector<float> factors = scales ? scales->to_vector<float>() : std::vector<float>();
  const bool shrinks = std::ranges::any_of(factors, [](float factor) { return factor < 1; });
  if (shrinks && std::ranges::max(factors) > 1 &&
      node.attributes.text("mode", "nearest") == "nearest") {
    fail("shrinking one axis while growing another is not supported before opset 11");
  }
  node.attributes.set("nearest_mode", shrinks ? "ceil" : "floor");
}

}  // namespace

void emit_newest(ops::Builder& builder, Node node, int64_t opset) {
  attributes_to_operands(builder, node, opset);
  if (node.op == Op::Resize && opset < 11) update_resize(builder, node);
  if (node.op == Op::BatchNormalization && node.attributes.flag("spatial")) {
    node.attributes.erase("spatial");
  }
  if (node.op == Op::Split && node.input(1) == kAbsent && !node.attributes.has("num_outputs")) {
    node.attributes.set("num_outputs", std::ssize(node.outputs));
  }
  if (node.op == Op::CastLike) {
    // The type must stay as declared when a pass changes that of the second operand.
    node.op = Op::Cast;
    node.attributes.set("to", ir::number_of(builder.module().dtype(node.inputs[1])));
    node.inputs.pop_back();
  }
  if ((node.op == Op::Softmax || node.op == Op::LogSoftmax) && opset < 13) {
    emit_old_softmax(builder, std::move(node));
  } else {
    builder.emit(std::move(node));
  }
}

Node in_form_of(const ir::Module& module, const Node& node, int64_t opset) {
  Node older{node.op, node.inputs, node.outputs, node.attributes, {}, node.name};
  for (const Moved& moved : kMoved) {
    if (moved.op != node.op || opset >= moved.since) continue;
    const Tensor* value = module.constant(node.input(moved.operand));
    if (!value) continue;
    if (is_float(value->dtype())) {
      older.attributes.set(moved.attribute, scalar_of<float>(*value));
    } else {
      older.attributes.set(moved.attribute, value->to_vector<int64_t>());
    }
    older.inputs[moved.operand] = kAbsent;
  }
  while (!older.inputs.empty() && older.inputs.back() == kAbsent) older.inputs.pop_back();
  if (node.op == Op::Split && opset < 18) older.attributes.erase("num_outputs");
  return older;
}

}  // namespace narrowcast::onnx_io
