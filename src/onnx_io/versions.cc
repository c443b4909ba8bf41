#include "onnx_io/versions.h"

#include "base/errors.h"
#include "ops/checks.h"
#include "ops/random.h"
#include "ops/shaping.h"
#include "tensor/reader.h"
#include "tensor/views.h"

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
    {Op::TopK, 10, "k", 1},
    {Op::DFT, 20, "axis", 2},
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
    {Op::ReduceLogSum, 18, "axes", 1},
    {Op::ReduceLogSumExp, 18, "axes", 1},
};

ir::ValueId as_operand(ops::Builder& builder, const Node& node, std::string_view attribute) {
  if (const auto* list = node.attributes.find<ir::Ints>(attribute)) return builder.ints(*list);
  if (const auto* one = node.attributes.find<int64_t>(attribute)) {
    return node.op == Op::TopK ? builder.ints({*one}) : builder.constant(Tensor::scalar(*one));
  }
  return builder.scalar(node.attributes.real(attribute, 0), builder.module().dtype(node.inputs[0]));
}

void attributes_to_operands(ops::Builder& builder, Node& node, int64_t opset) {
  for (const Moved& moved : kMoved) {
    if (moved.op != node.op || opset >= moved.since || !node.attributes.has(moved.attribute)) {
      continue;
    }
    node.inputs.resize(std::max(node.inputs.size(), moved.operand + 1), kAbsent);
    node.inputs[moved.operand] = as_operand(builder, node, moved.attribute);
    node.attributes.erase(moved.attribute);
  }
}

// Emits `node` on `reshaped` in place of its first operand, and gives its result that operand's
// shape.
void emit_on_reshaped(ops::Builder& builder, Node node, ir::ValueId reshaped) {
  if (node.outputs.size() != 1) fail("expected one output, but got {}", node.outputs.size());
  const ir::ValueId x = std::exchange(node.inputs[0], reshaped);
  const ir::ValueIds outputs = node.outputs;
  const ir::ValueId result = builder.add(std::move(node), 1)[0];
  builder.emit(
      {.op = Op::Reshape, .inputs = {result, builder.add(Op::Shape, {x})}, .outputs = outputs});
}

// Before opset 13 the axes from `axis` on were normalised as one.
void emit_old_softmax(ops::Builder& builder, Node node) {
  const ir::ValueId x = node.inputs[0];
  const int64_t axis = node.attributes.integer("axis", 1);
  const bool is_last = axis == -1 || axis == builder.module().rank(x).value_or(0) - 1;
  node.attributes.set("axis", is_last ? axis : 1);
  if (is_last) {
    builder.emit(std::move(node));
  } else {
    emit_on_reshaped(builder, std::move(node), builder.add(Op::Flatten, {x}, {{"axis", axis}}));
  }
}

// Before opset 21 the scale and the bias were a group's, not a channel's.
void emit_old_group_norm(ops::Builder& builder, Node node) {
  const ir::ValueId shape =
      builder.ints({0, ops::count_attribute(node.attributes, "num_groups", 0), -1});
  const ir::ValueId groups = builder.add(Op::Reshape, {node.inputs[0], shape});
  node.op = Op::InstanceNormalization;
  node.attributes.erase("num_groups");
  emit_on_reshaped(builder, std::move(node), groups);
}

// Before opset 9 each element of a sample could have statistics of its own.
void emit_old_batch_norm(ops::Builder& builder, Node node) {
  const bool by_channel = node.attributes.flag("spatial", true);
  node.attributes.erase("spatial");
  if (by_channel) {
    builder.emit(std::move(node));
    return;
  }
  for (ir::ValueId& vector : std::span(node.inputs).subspan(1)) {
    vector = builder.add(Op::Reshape, {vector, builder.ints({-1})});
  }
  const ir::ValueId rows = builder.add(Op::Flatten, {node.inputs[0]});
  emit_on_reshaped(builder, std::move(node), rows);
}

// Upsample, and Resize before opset 11.
void emit_old_resize(ops::Builder& builder, Node node) {
  if (const auto* list = node.attributes.find<std::vector<float>>("scales")) {
    node.inputs.push_back(builder.constant(Tensor::of({std::ssize(*list)}, *list)));
    node.attributes.erase("scales");
  }
  const ir::ValueId scales = node.input(1);
  if (scales == kAbsent) fail("expected scales");
  node.inputs = {node.inputs[0], builder.constant(Tensor::empty(DType::kF32, {0})), scales};
  node.attributes.set("coordinate_transformation_mode", "asymmetric");
  node.attributes.set("nearest_mode", "floor");
  // The old text does not say which neighbour is nearest. ONNX Runtime rounds up when shrinking.
  const Tensor* known = builder.module().constant(scales);
  const auto shrinks = [](float scale) { return scale < 1; };
  if (std::exchange(node.op, Op::Resize) == Op::Resize &&
      node.attributes.text("mode", "nearest") == "nearest" &&
      (!known || std::ranges::any_of(known->to_vector<float>(), shrinks))) {
    const ir::ValueId one = builder.scalar(1, DType::kF32);
    ir::Attributes rounding_up = node.attributes;
    rounding_up.set("nearest_mode", "ceil");
    node.inputs[2] = builder.add(Op::Min, {scales, one});
    node.inputs[0] = builder.add(Op::Resize, node.inputs, rounding_up);
    node.inputs[2] = builder.add(Op::Max, {scales, one});
  }
  builder.emit(std::move(node));
}

// A text attribute's value that had another name before opset `since`. An empty one was no value
// at all, as the operator always behaved so.
struct Renamed {
  Op op;
  int64_t since;
  std::string_view attribute;
  std::string_view before;
  std::string_view after;
};

constexpr Renamed kRenamed[] = {
    {Op::RoiAlign, 16, "coordinate_transformation_mode", "", "output_half_pixel"},
    {Op::GridSample, 20, "mode", "bilinear", "linear"},
    {Op::GridSample, 20, "mode", "bicubic", "cubic"},
};

void rename_values(Node& node, int64_t opset, bool to_newest) {
  for (const auto& [op, since, attribute, before, after] : kRenamed) {
    if (op != node.op || opset >= since) continue;
    if (node.attributes.text(attribute, "") != (to_newest ? before : after)) continue;
    node.attributes.set(attribute, std::string(to_newest ? after : before));
    if (!to_newest && before.empty()) node.attributes.erase(attribute);
  }
}

// The type must stay as declared when a pass changes that of the operand.
void pin_result_type(const ir::Module& module, Node& node) {
  const bool follows_operand = node.op == Op::RandomNormalLike ||
                               node.op == Op::RandomUniformLike || node.op == Op::Bernoulli ||
                               node.op == Op::EyeLike;
  if (follows_operand && !node.attributes.has("dtype")) {
    node.attributes.set("dtype", ir::number_of(module.dtype(node.inputs[0])));
  }
}

// An operand that must be a scalar, but that exporters give the shape [1], and ONNX Runtime takes
// so. These are the ones whose shape would reach a result, or a written file's checker.
constexpr std::pair<Op, size_t> kScalars[] = {
    {Op::Clip, 1},  {Op::Clip, 2},    {Op::Range, 0},   {Op::Range, 1},
    {Op::Range, 2}, {Op::MsRange, 0}, {Op::MsRange, 1}, {Op::MsRange, 2},
};

void make_scalars(ops::Builder& builder, Node& node) {
  for (const auto& [op, operand] : kScalars) {
    if (op != node.op || node.input(operand) == kAbsent) continue;
    const ops::Term x{&builder, node.inputs[operand]};
    const Shape shape = x.shape().value_or(Shape{});
    if (shape.empty()) continue;
    if (const int64_t size = shape.elements(); size != 1 && size != kDynamic) {
      fail("input {} has shape {}; expected one value", operand, to_string(shape));
    }
    const Tensor* known = builder.module().constant(x.id);
    node.inputs[operand] = known ? builder.constant(reshaped(*known, {})) : x.reshaped({}).id;
  }
}

// From opset 29 the first operand may have any rank. Passes take a Gemm's operands for matrices, so
// the others become a MatMul.
void emit_batched_gemm(ops::Builder& builder, const Node& node) {
  const auto operand = [&](size_t index) { return ops::Term{&builder, node.input(index)}; };
  const ir::Attributes& attributes = node.attributes;
  const auto times = [&](ops::Term x, std::string_view factor) {
    return attributes.real(factor, 1) == 1 ? x : x * attributes.real(factor, 1);
  };
  const ops::Term a = attributes.flag("transA") ? ops::transposed_matrices(operand(0)) : operand(0);
  ops::Term b = operand(1).with_rank(2);
  if (attributes.flag("transB")) b = b.transposed({1, 0});
  const Node product{.op = Op::MatMul, .inputs = {a.id, b.id}, .name = node.name};
  ops::Term y = times({&builder, builder.add(product, 1)[0]}, "alpha");
  if (operand(2) && attributes.real("beta", 1) != 0) y = y + times(operand(2), "beta");
  builder.emit({.op = Op::Identity, .inputs = {y.id}, .outputs = node.outputs});
}

// Opset 29 gave HammingWindow coefficients, whose defaults are not the earlier ones. A node that
// has none is held to mean the earlier.
void spell_out_hamming(Node& node, float alpha, float beta) {
  node.attributes.set("alpha", node.attributes.real("alpha", alpha));
  node.attributes.set("beta", node.attributes.real("beta", beta));
}

}  // namespace

void trim_inputs(Node& node) {
  while (!node.inputs.empty() && node.inputs.back() == kAbsent) node.inputs.pop_back();
  if (node.op == Op::Loop && node.inputs.size() < 2) node.inputs.resize(2, kAbsent);
}

void emit_newest(ops::Builder& builder, Node node, int64_t opset) {
  if (node.op == Op::DFT && opset < 20)
    node.attributes.set("axis", node.attributes.integer("axis", 1));
  if (node.op == Op::HammingWindow && opset >= 29) spell_out_hamming(node, 0.54F, 0.46F);
  attributes_to_operands(builder, node, opset);
  make_scalars(builder, node);
  rename_values(node, opset, true);
  pin_result_type(builder.module(), node);
  if (node.op == Op::Scatter) node.op = Op::ScatterElements;
  if (node.op == Op::Split && node.input(1) == kAbsent && !node.attributes.has("num_outputs")) {
    node.attributes.set("num_outputs", std::ssize(node.outputs));
  }
  if (node.op == Op::CastLike) {
    // The type must stay as declared when a pass changes that of the second operand.
    node.op = Op::Cast;
    node.attributes.set("to", ir::number_of(builder.module().dtype(node.inputs[1])));
    node.inputs.pop_back();
  }
  if ((node.op == Op::Softmax || node.op == Op::LogSoftmax || node.op == Op::Hardmax) &&
      opset < 13) {
    emit_old_softmax(builder, std::move(node));
  } else if (node.op == Op::GroupNormalization && opset < 21) {
    emit_old_group_norm(builder, std::move(node));
  } else if (node.op == Op::BatchNormalization && opset < 9) {
    emit_old_batch_norm(builder, std::move(node));
  } else if (node.op == Op::Gemm && opset >= 29 && builder.module().rank(node.inputs[0]) != 2) {
    emit_batched_gemm(builder, node);
  } else if (node.op == Op::Upsample || (node.op == Op::Resize && opset < 11)) {
    emit_old_resize(builder, std::move(node));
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
    } else if (node.op == Op::TopK || node.op == Op::DFT) {
      older.attributes.set(moved.attribute, scalar_of<int64_t>(*value));
    } else {
      older.attributes.set(moved.attribute, value->to_vector<int64_t>());
    }
    older.inputs[moved.operand] = kAbsent;
  }
  trim_inputs(older);
  if (node.op == Op::Split && opset < 18) older.attributes.erase("num_outputs");
  if (node.op == Op::HammingWindow && opset >= 29) spell_out_hamming(older, 25.0F / 46, 21.0F / 46);
  rename_values(older, opset, false);
  older.attributes.erase(ops::kStream);
  return older;
}

}  // namespace narrowcast::onnx_io
