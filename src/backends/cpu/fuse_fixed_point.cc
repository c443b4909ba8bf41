#include "backends/cpu/fusions.h"
#include "backends/cpu/product_plan.h"
#include "backends/cpu/rescale_kernel.h"
#include "backends/cpu/weights.h"
#include "formats/elements.h"
#include "ops/tosa/terms.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

using kernels::Rescale;
using ops::Term;

// What int8 codes gain on becoming uint8.
constexpr int32_t kToUnsigned = 128;

// Null unless `node` ends in one.
Rescale* rescale_of(Node& node) {
  if (auto* plan = std::any_cast<RescalePlan>(&node.plan)) return &plan->rescale;
  auto* product = std::any_cast<ProductPlan>(&node.plan);
  return product && product->rescale ? &*product->rescale : nullptr;
}

void set_type(Rescale& rescale, DType dtype) {
  rescale.dtype = dtype;
  rescale.low = static_cast<int32_t>(limits_of(dtype).lowest);
  rescale.high = static_cast<int32_t>(limits_of(dtype).highest);
}

Node copying(const Module& module, ValueId value) {
  RescalePlan plan;
  set_type(plan.rescale, module.dtype(value));
  return {.op = Op::FusedRescale, .inputs = {value}, .plan = plan};
}

// A node that computes `value` and ends in a Rescale that can take on more work: its producer if
// nothing else reads it and that is `open` to the work, and otherwise one that copies it.
Node extendable(const Rewriter& rw, ValueId value, bool (*open)(const Rescale&)) {
  if (const Node* producer = rw.sole_producer(value)) {
    Node node = *producer;
    if (const Rescale* rescale = rescale_of(node); rescale && open(*rescale)) return node;
  }
  return copying(rw.module(), value);
}

// False of an unsigned result, which wraps round into its signed type.
bool keeps_values(const Rescale& rescale) {
  return rescale.high <= limits_of(rescale.dtype).highest;
}

ValueId emit(Rewriter& rw, Node node, const ir::Type& type) {
  const ValueId result = rw.module().add({.type = type});
  node.outputs = {result};
  rw.emit(std::move(node));
  return result;
}

// Moves the codes in `value` by `offset`, into the byte type of the other signedness.
ValueId recoded(Rewriter& rw, Node node, const std::optional<Shape>& shape, int32_t offset) {
  Rescale& rescale = *rescale_of(node);
  for (int32_t* field : {&rescale.zero_point, &rescale.low, &rescale.high}) *field += offset;
  const DType dtype = rescale.dtype = offset > 0 ? DType::kU8 : DType::kI8;
  return emit(rw, std::move(node), {dtype, shape});
}

Term unsigned_codes(Rewriter& rw, ValueId value) {
  const ValueIds made = rw.once({static_cast<int64_t>(Op::FusedRescale), value}, [&] {
    return ValueIds{
        recoded(rw, extendable(rw, value, keeps_values), rw.module().shape(value), kToUnsigned)};
  });
  return {&rw, made[0]};
}

bool are_constants(const Module& module, const Node& node, size_t first) {
  return std::all_of(node.inputs.begin() + std::min<int64_t>(first, std::ssize(node.inputs)),
                     node.inputs.end(),
                     [&](ValueId id) { return id == kAbsent || module.constant(id); });
}

int32_t zero_point(const Module& module, const Node& node, size_t index) {
  const Tensor* constant = module.constant(node.input(index));
  return constant ? scalar_of<int32_t>(*constant) : 0;
}

bool finish(Rewriter& rw, Node fused, const Node& node) {
  fused.outputs = node.outputs;
  rw.emit(std::move(fused));
  return true;
}

// A product of uint8 `rows` around `zero`, with `plan`'s weights.
Node product(Term rows, int32_t zero, ProductPlan plan, ir::Attributes attributes = {}) {
  plan.scales.assign(plan.columns(), 1);
  plan.activations = kStaticUint8;
  plan.stage = ProductPlan::Stage::kCodes;
  return {.op = Op::FusedProduct,
          .inputs = {rows.id, rows.scalar(zero).id},
          .attributes = std::move(attributes),
          .plan = std::move(plan)};
}

// Absent if a weight leaves int8 on losing the zero point that is operand `index`.
Tensor centred_weights(const Module& module, const Node& node, size_t index) {
  return centred_codes(module.constant(node.inputs[1])->contiguous(DType::kI8),
                       module.constant(node.input(index)), 0);
}

// A transposed convolution is a plain one, with its kernel reversed, on an image that has gaps.
Term spread_by_strides(Term image, const Dims& strides, int32_t zero) {
  for (const int64_t axis : {1, 2}) {
    const int64_t gap = strides[axis - 1] - 1;
    ir::Ints shape{0, 0, image.known_size(2), image.known_size(3)};
    shape[axis] = -1;
    image = image.unsqueezed({axis + 1})
                .apply(Op::Pad, {image.ints({0, gap}), image.scalar(zero), image.ints({axis + 1})})
                .reshaped(image.ints(shape));
    image = image.slice(axis, 0, image.known_size(axis) - gap);
  }
  return image;
}

// The weights of any kind of convolution, as those of ONNX's Conv.
Tensor as_filters(Op op, Tensor weights) {
  const Shape shape = weights.shape();
  if (op == Op::TosaDEPTHWISE_CONV2D) {
    return permuted(reshaped(weights, {shape[0], shape[1], shape[2] * shape[3], 1}), {2, 3, 0, 1});
  }
  for (int64_t axis = 1; op == Op::TosaTRANSPOSE_CONV2D && axis <= 2; ++axis) {
    weights = sliced(weights, axis, shape[axis] - 1, shape[axis], -1);
  }
  return permuted(weights, inverse_permutation(axis_last(shape.size(), 1)));
}

// The attributes of that Conv. `shape` is that of the node's own weights.
ir::Attributes conv_attributes(const Node& node, const Shape& shape) {
  if (node.op == Op::TosaTRANSPOSE_CONV2D) {
    ir::Ints pads = *node.attributes.find<ir::Ints>("out_pad");
    for (int64_t i = 0; i < 4; ++i) pads[i] += shape[1 + (i / 2)] - 1;
    return ops::tosa::onnx_window({{"pad", pads}, {"stride", ir::Ints{1, 1}}});
  }
  ir::Attributes attributes = ops::tosa::onnx_window(node.attributes);
  if (node.op == Op::TosaDEPTHWISE_CONV2D) attributes.set("group", shape[2]);
  return attributes;
}

bool fuse_convolution(Rewriter& rw, const Node& node) {
  const Module& module = rw.module();
  if (!are_constants(module, node, 1)) return false;
  const Tensor codes = module.constant(node.inputs[1])->contiguous(DType::kI8);
  const Tensor centred = centred_weights(module, node, 4);
  const Tensor filters = as_filters(node.op, centred ? centred : codes);
  if (!suits_integer_kernels({true, filters})) return false;

  const int32_t zero = zero_point(module, node, 3) + kToUnsigned;
  Term image = unsigned_codes(rw, node.inputs[0]);
  if (node.op == Op::TosaTRANSPOSE_CONV2D)
    image = spread_by_strides(image, node.attributes.dims("stride", {}), zero);
  image = ops::tosa::channels_first(image);
  const auto convolved = [&](const Tensor& weights, const Rescale& rescale) {
    return product(
        image, zero,
        {.convolution = true, .weights = weights, .columns_last = true, .rescale = rescale},
        conv_attributes(node, codes.shape()));
  };
  Node sums =
      convolved(filters, {.addends = module.constant(node.inputs[2])->to_vector<int32_t>()});
  if (centred) return finish(rw, std::move(sums), node);

  // The weights' zero point becomes a filter of its own, whose sums are taken off.
  const ir::Type type = module.values[node.output()].type;
  Shape offsets = filters.shape();
  if (node.op != Op::TosaDEPTHWISE_CONV2D) offsets[0] = 1;
  Shape shape = type.shape.value_or(Shape{1});
  shape.back() = offsets[0];
  const Tensor offset = Tensor::scalar(static_cast<int8_t>(zero_point(module, node, 4)));
  const ValueId excess =
      emit(rw, convolved(broadcast_to(offset, offsets).contiguous(), {}), {type.dtype, shape});
  return finish(rw, {.op = Op::Sub, .inputs = {emit(rw, std::move(sums), type), excess}}, node);
}

bool fuse_matmul(Rewriter& rw, const Node& node) {
  const Module& module = rw.module();
  if (!are_constants(module, node, 2)) return false;
  const int32_t zero = zero_point(module, node, 2) + kToUnsigned;
  const Term rows = unsigned_codes(rw, node.inputs[0]);
  const Tensor* right = module.constant(node.inputs[1]);
  if (const Tensor weights =
          right && right->shape()[0] == 1 ? centred_weights(module, node, 3) : Tensor{}) {
    return finish(
        rw, product(rows, zero, {.weights = selected(weights, 0, 0), .rescale = Rescale{}}), node);
  }
  return finish(rw,
                {.op = Op::FusedRescale,
                 .inputs = {rows.id, node.inputs[1]},
                 .plan = RescalePlan{{}, zero, zero_point(module, node, 3)}},
                node);
}

bool fuse_rescale(Rewriter& rw, const Node& node) {
  constexpr int32_t kLargestShift = 62;
  const Module& module = rw.module();
  const ir::Attributes& attributes = node.attributes;
  Node fused = extendable(rw, node.inputs[0], [](const Rescale& sums) {
    return sums.dtype == DType::kI32 && sums.shifts.empty();
  });
  Rescale& rescale = *rescale_of(fused);
  const auto mask_of = [&](ValueId value, std::string_view is_unsigned) {
    return attributes.flag(is_unsigned) ? (1 << (8 * size_of(module.dtype(value)))) - 1 : -1;
  };
  rescale.mask = mask_of(node.inputs[0], "input_unsigned");
  for (int32_t& addend : rescale.addends) addend -= zero_point(module, node, 3) & rescale.mask;
  rescale.multipliers = module.constant(node.inputs[1])->to_vector<int32_t>();
  rescale.shifts = module.constant(node.inputs[2])->to_vector<int32_t>();
  // A 16-bit multiplier allows larger values, which fit in the shift of an equal 32-bit one.
  for (size_t i = 0; i < rescale.shifts.size() && !attributes.flag("scale32"); ++i) {
    const int32_t raise = std::min(16, kLargestShift - rescale.shifts[i]);
    rescale.multipliers[i] <<= raise;
    rescale.shifts[i] += raise;
  }
  rescale.double_round = attributes.integer("rounding_mode", 0) == ops::tosa::kDoubleRound;
  const int32_t mask = mask_of(node.output(), "output_unsigned");
  rescale.zero_point = zero_point(module, node, 4) & mask;
  set_type(rescale, module.dtype(node.output()));
  if (mask > 0) std::tie(rescale.low, rescale.high) = std::pair(0, mask);
  return finish(rw, std::move(fused), node);
}

bool fuse_clamp(Rewriter& rw, const Node& node) {
  Node fused = extendable(rw, node.inputs[0], keeps_values);
  Rescale& rescale = *rescale_of(fused);
  const auto low = scalar_of<int32_t>(*node.attributes.find<Tensor>("min_val"));
  const auto high = scalar_of<int32_t>(*node.attributes.find<Tensor>("max_val"));
  rescale.low = std::clamp(rescale.low, low, high);
  rescale.high = std::clamp(rescale.high, low, high);
  return finish(rw, std::move(fused), node);
}

bool pool_unsigned(Rewriter& rw, const Node& node) {
  const Term pooled = unsigned_codes(rw, node.inputs[0]).apply(node.op, {}, node.attributes);
  const Module& module = rw.module();
  rw.define(node.output(),
            recoded(rw, copying(module, pooled.id), module.shape(pooled.id), -kToUnsigned));
  return true;
}

bool fuse_fixed_point_at(Rewriter& rw, Node& node) {
  const DType dtype = rw.module().dtype(node.input(0));
  const bool proven = node.attributes.flag("proven");
  switch (node.op) {
    case Op::TosaCONV2D:
    case Op::TosaCONV3D:
    case Op::TosaDEPTHWISE_CONV2D:
    case Op::TosaTRANSPOSE_CONV2D:
      return dtype == DType::kI8 && proven && fuse_convolution(rw, node);
    case Op::TosaMATMUL:
      return dtype == DType::kI8 && proven && fuse_matmul(rw, node);
    case Op::TosaRESCALE:
      return dtype != DType::kI64 && proven && fuse_rescale(rw, node);
    case Op::TosaCLAMP:
      return !is_float(dtype) && fuse_clamp(rw, node);
    case Op::TosaMAX_POOL2D:
      return dtype == DType::kI8 && pool_unsigned(rw, node);
    default:
      return false;
  }
}

}  // namespace

void fuse_fixed_point(Module& module) {
  bool applies = false;
  ir::for_each_node(module.graph,
                    [&](const Node& node) { applies |= domain_of(node.op) == ir::Domain::kTosa; });
  if (applies) Rewriter::apply(module, &fuse_fixed_point_at);
}

}  // namespace narrowcast::cpu
