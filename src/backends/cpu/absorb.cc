#include "backends/cpu/absorb.h"

#include <cmath>

#include "backends/cpu/product_plan.h"
#include "passes/matching.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

using Stage = ProductPlan::Stage;

// A copy of a FusedProduct, which tries to take in the node that reads it.
class Absorber {
 public:
  Absorber(const Rewriter& rw, Node product)
      : rw_(rw), fused_(std::move(product)), plan_(std::any_cast<ProductPlan&>(fused_.plan)) {
    fused_.inputs.resize(ProductPlan::kOperands, kAbsent);
  }

  // The product is operand `side` of `node`.
  bool absorb(const Node& node, size_t side) {
    const ValueId other = node.input(1 - side);
    if (plan_.stage == Stage::kSums) return node.op == Op::Cast && to_floats(node);
    switch (node.op) {
      case Op::Mul:
        return scale(other, false) || scale_at_run_time(other);
      case Op::Div:
        return side == 0 && scale(other, true);
      case Op::Add:
        return shift(other, 1) || add_residual(other);
      case Op::Sub:
        return side == 0 && shift(other, -1);
      case Op::Maximum:
      case Op::Minimum:
        return bound(node.op, other);
      case Op::Sigmoid:
        return activate(kernels::Unary::kSigmoid);
      case Op::Tanh:
        return activate(kernels::Unary::kTanh);
      case Op::FusedActivation:
        return activate(std::any_cast<kernels::Unary>(node.plan));
      case Op::Quantize:
        return side == 0 && quantize(node);
      case Op::Dequantize:
        return side == 0 && fake_quantize(node);
      case Op::Transpose:
        return move_columns_last(node);
      default:
        return false;
    }
  }

  Node take() { return std::move(fused_); }

 private:
  bool advance_to(Stage stage) {
    if (plan_.stage > stage) return false;
    plan_.stage = stage;
    return true;
  }

  // True if a tensor of `shape` has one entry for each column or one for all, and adds no axes.
  bool runs_along_columns(const std::optional<Shape>& shape) const {
    // A product of a vector has rank 1, so that much is known even if its rank is not.
    const int64_t rank = rw_.module().rank(fused_.output()).value_or(1);
    if (!shape || shape->size() > rank) return false;
    const int64_t axis =
        shape->size() - (plan_.has_columns_second() ? plan_.weights.rank() - 1 : 1);
    return shape->elements() == 1 ||
           (axis >= 0 && (*shape)[axis] == plan_.columns() && shape->elements() == plan_.columns());
  }

  std::vector<float> column_values(ValueId value) const {
    if (plan_.stage > Stage::kBias || !runs_along_columns(rw_.module().shape(value))) return {};
    const Tensor constant = passes::small_constant(rw_, value);
    if (!constant) return {};
    return broadcast_to(reshaped(constant, {constant.size()}), {plan_.columns()})
        .to_vector<float>();
  }

  // They lie last in memory already. A residual would have to move with them.
  bool move_columns_last(const Node& transpose) {
    if (!plan_.has_columns_second() || fused_.inputs[ProductPlan::kResidual] != kAbsent)
      return false;
    plan_.columns_last = true;
    return transpose.attributes.dims("perm", {}) == axis_last(plan_.weights.rank(), 1);
  }

  bool to_floats(const Node& cast) {
    plan_.epilogue.dtype = DType::kF32;
    return cast.attributes.dtype("to", DType::kNone) == DType::kF32 && advance_to(Stage::kScale);
  }

  bool scale(ValueId operand, bool divides) {
    const std::vector<float> factors = column_values(operand);
    std::vector<float> scales = plan_.scales;
    std::vector<float> bias = plan_.bias;
    for (size_t i = 0; i < factors.size(); ++i) {
      const float factor = divides ? 1 / factors[i] : factors[i];
      scales[i] *= factor;
      if (!bias.empty()) bias[i] *= factor;
      // Huge factors, as in masks, must meet the finished sum: apart, the terms would overflow.
      if (!(std::abs(factor) < 1e15F && std::abs(scales[i]) < 1e15F)) return false;
    }
    plan_.scales = std::move(scales);
    plan_.bias = std::move(bias);
    return !factors.empty();
  }

  bool scale_at_run_time(ValueId operand) {
    ValueId& slot = fused_.inputs[ProductPlan::kScale];
    if (plan_.stage != Stage::kScale || slot != kAbsent) return false;
    slot = operand;
    return runs_along_columns(rw_.module().shape(operand));
  }

  bool shift(ValueId operand, float sign) {
    const std::vector<float> addends = column_values(operand);
    if (addends.empty()) return false;
    plan_.bias.resize(addends.size());
    for (size_t i = 0; i < addends.size(); ++i) plan_.bias[i] += sign * addends[i];
    return advance_to(Stage::kBias);
  }

  bool add_residual(ValueId operand) {
    const Module& module = rw_.module();
    if (plan_.stage >= Stage::kResidual || may_enlarge(operand)) return false;
    const Node* source = rw_.producer(operand, Op::Dequantize);
    plan_.epilogue.residual_map = passes::constant_map(module, source);
    fused_.inputs[ProductPlan::kResidual] =
        plan_.epilogue.residual_map ? source->inputs[0] : operand;
    return advance_to(Stage::kResidual);
  }

  // True if adding `operand` is known to broadcast the product, which its kernel does slowly.
  bool may_enlarge(ValueId operand) const {
    const std::optional<Shape>& own = rw_.module().shape(fused_.output());
    const std::optional<Shape>& other = rw_.module().shape(operand);
    return own && other &&
           (other->size() > own->size() ||
            std::ranges::count(broadcast_shapes(*own, *other), 1) < std::ranges::count(*own, 1));
  }

  bool activate(kernels::Unary function) {
    plan_.epilogue.activation = function;
    return plan_.stage < Stage::kActivation && advance_to(Stage::kActivation);
  }

  bool bound(Op op, ValueId operand) {
    const std::optional<double> scalar = passes::scalar_beside(rw_, operand, fused_.output());
    if (!scalar || std::isnan(*scalar)) return false;
    const auto limit = static_cast<float>(*scalar);
    for (float* end : {&plan_.epilogue.low, &plan_.epilogue.high}) {
      *end = op == Op::Maximum ? std::max(*end, limit) : std::min(*end, limit);
    }
    return advance_to(Stage::kClamp);
  }

  bool quantize(const Node& node) {
    const std::optional<Quantization> map = passes::constant_map(rw_.module(), &node);
    if (!map) return false;
    plan_.stage_before_codes = plan_.stage;
    plan_.epilogue.dtype = DType::kU8;
    plan_.epilogue.result_map = *map;
    return advance_to(Stage::kCodes);
  }

  bool fake_quantize(const Node& dequantize) {
    if (plan_.stage != Stage::kCodes || plan_.rounds_rows() ||
        plan_.stage_before_codes >= Stage::kFakeQuantize ||
        passes::constant_map(rw_.module(), &dequantize) != plan_.epilogue.result_map) {
      return false;
    }
    plan_.epilogue.fake_quantize = plan_.epilogue.result_map;
    plan_.epilogue.dtype = DType::kF32;
    plan_.stage = Stage::kFakeQuantize;
    return true;
  }

  const Rewriter& rw_;
  Node fused_;
  ProductPlan& plan_;
};

// The product whose result is `value`, or whose codes are dequantised to make it.
std::optional<Node> product_behind(const Rewriter& rw, ValueId value) {
  if (const Node* product = rw.sole_producer(value, Op::FusedProduct)) return *product;
  const Node* dequantize = rw.sole_producer(value, Op::Dequantize);
  if (!dequantize) return std::nullopt;
  const Node* product = rw.sole_producer(dequantize->inputs[0], Op::FusedProduct);
  if (!product) return std::nullopt;
  Absorber absorber(rw, *product);
  return absorber.absorb(*dequantize, 0) ? std::optional(absorber.take()) : std::nullopt;
}

}  // namespace

bool absorb_into_product(Rewriter& rw, const Node& node) {
  // Its codes may be wanted by another product, so it is taken in only with the node after it.
  if (node.op == Op::Dequantize) return false;
  for (size_t side = 0; side < std::min<size_t>(2, node.inputs.size()); ++side) {
    const std::optional<Node> product = product_behind(rw, node.inputs[side]);
    if (!product) continue;
    Absorber absorber(rw, *product);
    if (!absorber.absorb(node, side)) continue;
    Node fused = absorber.take();
    fused.outputs = node.outputs;
    rw.emit(std::move(fused));
    return true;
  }
  return false;
}

}  // namespace narrowcast::cpu
