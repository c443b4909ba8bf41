#include <set>

#include "backends/cpu/convolver.h"
#include "backends/cpu/fusions.h"
#include "backends/cpu/plan_product.h"
#include "formats/codec.h"
#include "ops/expansion.h"
#include "ops/product.h"
#include "ops/quantize.h"
#include "ops/registry.h"
#include "ops/rotation.h"
#include "passes/matching.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

static_assert(ops::kLongestRotation <= kernels::RowTransform::kLongestRotation);

bool dequantizes_rows(const Node* node) {
  return node && node->op == Op::Dequantize && ops::encoding_of(*node).per == Granularity::kRow;
}

// Follows values that have been rounded by rows to the products that read them.
class RoundedValues {
 public:
  explicit RoundedValues(const Module& module) {
    ir::for_each_node(module.graph, [&](const Node& node) {
      if (dequantizes_rows(&node)) rounded_.insert(node.output());
      const bool moves =
          ops::definition(node.op).role == ops::Role::kMovement && node.op != Op::Where;
      const bool scales =
          (node.op == Op::Mul || node.op == Op::Div) && passes::is_single(module, node.inputs[1]);
      // New keys and values come after those of a cache.
      const ValueId source = node.op == Op::Concat ? node.inputs.back() : node.input(0);
      if ((moves || scales) && contains(source)) rounded_.insert(node.output());
      if ((node.op == Op::MatMul && contains(node.inputs[0])) ||
          ((moves || node.op == Op::Add) && is_projected(node.inputs[0]))) {
        projected_.insert(node.output());
      }
    });
  }

  bool empty() const { return rounded_.empty(); }
  bool contains(ValueId value) const { return rounded_.contains(value); }
  /// Whether it is the product of one, perhaps with a bias.
  bool is_projected(ValueId value) const { return projected_.contains(value); }

 private:
  std::set<ValueId> rounded_;
  std::set<ValueId> projected_;
};

// What `value` was before a Transpose in `order`, or else kAbsent.
ValueId before_transpose(const Rewriter& rw, ValueId value, const Dims& order) {
  const Node* node = rw.producer(value, Op::Transpose);
  return node && node->attributes.dims("perm", {}) == order ? node->inputs[0] : kAbsent;
}

ValueId transposed(Rewriter& rw, ValueId value, const Dims& order) {
  const ValueId before = before_transpose(rw, value, inverse_permutation(order));
  if (before != kAbsent) return before;
  return ops::Term{&rw, value}.transposed({order.begin(), order.end()}).id;
}

// Takes `rows` back to before an `op` with a constant for each input, and returns that constant.
Tensor strip(const Rewriter& rw, ValueId& rows, Op op, int64_t inputs) {
  const Node* node = rw.producer(rows, op);
  const Tensor* constant = node ? rw.module().constant(node->inputs[1]) : nullptr;
  if (!constant || constant->shape() != Shape{inputs}) return {};
  const Shape shape = rw.module().shape(node->inputs[0]).value_or(Shape{});
  if (shape.empty() || shape.back() == 1) return {};  // The constant would broadcast it.
  rows = node->inputs[0];
  return constant->contiguous();
}

kernels::RowConstants strip_transform(const Rewriter& rw, ValueId& rows, int64_t inputs) {
  kernels::RowConstants constants;
  if (const Node* rotate = rw.producer(rows, Op::Rotate);
      rotate && ops::rotation_length(*rotate) == inputs) {
    constants.rotation = ops::rotation_block(*rotate);
    rows = rotate->inputs[0];
  }
  constants.factors = strip(rw, rows, Op::Mul, inputs);
  if (constants.factors) constants.offsets = strip(rw, rows, Op::Sub, inputs);
  if (!constants.factors && constants.rotation > 1)
    constants.factors = Tensor::of({inputs}, std::vector<float>(inputs, 1));
  return constants;
}

// The rows, or a convolution's positions, that are rounded to make the input of `product`.
ValueId unrounded_rows(const Rewriter& rw, const Node& product) {
  ValueId rows = product.inputs[0];
  if (product.op == Op::Conv) {
    const int64_t rank = rw.module().rank(product.inputs[1]).value_or(0);
    rows =
        rank < 3 ? kAbsent : before_transpose(rw, rows, inverse_permutation(channels_last(rank)));
  }
  const Node* dequantize = rw.producer(rows);
  return dequantizes_rows(dequantize) ? rw.producer(dequantize->inputs[0])->inputs[0] : kAbsent;
}

// Such rows, as the product reads them.
ValueId as_input(Rewriter& rw, ValueId rows, const ProductPlan& plan) {
  if (!plan.convolution) return rows;
  return transposed(rw, rows, inverse_permutation(channels_last(plan.weights.rank())));
}

// A MatMul, or a Conv each of whose results reads one position.
bool fuse_bytes(Rewriter& rw, const Node& node) {
  const bool is_conv = node.op == Op::Conv;
  ValueId rows = unrounded_rows(rw, node);
  if (rows == kAbsent) return false;
  std::optional<ProductPlan> plan = plan_product(rw, node, find_weights(rw, node.inputs[1]));
  if (!plan || !suits_integer_kernels(*plan)) return false;
  const Shape& shape = plan->weights.shape();
  if (is_conv && (shape.from(2).elements() > 1 || is_depthwise(*plan, node.attributes) ||
                  ops::has_padding(node))) {
    return false;
  }
  plan->activations = kUint8Rows;
  plan->before_rounding = strip_transform(
      rw, rows, is_conv ? shape[1] * node.attributes.integer("group", 1) : shape[0]);
  emit_product(rw, node, {as_input(rw, rows, *plan)}, *plan);
  return true;
}

// The codes of a window's positions differ in scale, so a convolution rounds each window afresh.
// That also serves for one whose positions are in 8 bits, which then need no rounding of their own.
bool fuse_shorts(Rewriter& rw, const Node& node, Rounding rounding) {
  std::optional<ProductPlan> plan = plan_product(rw, node, find_int16_weights(rw, node.inputs[1]));
  if (!plan || (plan->convolution && is_depthwise(*plan, node.attributes))) return false;
  plan->activations = kInt16Rows;
  const ValueId rows = rounding == Rounding::kAtCasts ? unrounded_rows(rw, node) : kAbsent;
  emit_product(rw, node, {rows == kAbsent ? node.inputs[0] : as_input(rw, rows, *plan)}, *plan);
  return true;
}

bool take_in_rounding(Rewriter& rw, Node& node, bool reads_rounded, Rounding rounding) {
  if (dequantizes_rows(&node) && ops::encoding_of(node) == kInt16Rows) {
    rw.replace(node.output(), rw.producer(node.inputs[0])->inputs[0]);
    return true;
  }
  if (node.op == Op::Transpose) {
    const Dims order = node.attributes.dims("perm", {});
    const ValueId before =
        order.empty() ? kAbsent : before_transpose(rw, node.inputs[0], inverse_permutation(order));
    if (before != kAbsent) rw.replace(node.output(), before);
    return before != kAbsent;
  }
  if (!reads_rounded) return false;
  if (node.op != Op::Recurrence && (fuse_bytes(rw, node) || fuse_shorts(rw, node, rounding)))
    return true;
  node.attributes.set(kMayRound, 1);
  return false;
}

// For what is left, as the elementwise kernels take it.
bool spell_out_dequantize(Rewriter& rw, Node& node) {
  if (!dequantizes_rows(&node)) return false;
  const ops::Term codes = ops::Term{&rw, node.inputs[0]}.cast(DType::kF32);
  const ops::Term zero = codes.scalar(Codec(kUint8Rows).zero_point());
  rw.define(node.output(), ((codes - zero) * ops::Term{&rw, node.inputs[1]}).id);
  return true;
}

}  // namespace

void fuse_row_rounding(Module& module, Rounding rounding) {
  const RoundedValues rounded(module);
  if (rounded.empty()) return;
  std::set<ValueId> readers;
  ir::for_each_node(module.graph, [&](const Node& node) {
    const bool is_product = node.op == Op::MatMul || node.op == Op::Conv;
    if ((is_product && (rounded.contains(node.inputs[0]) || rounded.contains(node.inputs[1]))) ||
        (node.op == Op::Recurrence && rounded.is_projected(node.inputs[0]))) {
      readers.insert(node.output());
    }
  });
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    return take_in_rounding(rw, node, readers.contains(node.output()), rounding);
  });
  Rewriter::apply(module, &spell_out_dequantize);
}

}  // namespace narrowcast::cpu
