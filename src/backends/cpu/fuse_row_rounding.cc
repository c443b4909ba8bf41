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
      const bool moves = ops::definition(node.op).role == ops::Role::kMovement &&
                         node.op != Op::Concat && node.op != Op::Where;
      const bool scales =
          (node.op == Op::Mul || node.op == Op::Div) && passes::is_single(module, node.inputs[1]);
      if ((moves || scales) && contains(node.inputs[0])) rounded_.insert(node.output());
      if ((node.op == Op::MatMul && contains(node.inputs[0])) ||
          ((moves || node.op == Op::Add) && is_projected(node.inputs[0]))) {
        projected_.insert(node.output());
      }
    });
  }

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

// A MatMul, or a Conv each of whose results reads one position.
bool fuse_bytes(Rewriter& rw, const Node& node) {
  const int64_t rank = rw.module().rank(node.inputs[1]).value_or(0);
  const bool is_conv = node.op == Op::Conv;
  if (is_conv && rank < 3) return false;
  const Dims order = is_conv ? inverse_permutation(channels_last(rank)) : Dims{};
  const Node* dequantize =
      rw.producer(is_conv ? before_transpose(rw, node.inputs[0], order) : node.inputs[0]);
  if (!dequantizes_rows(dequantize)) return false;
  std::optional<ProductPlan> plan = plan_product(rw, node, find_weights(rw, node.inputs[1]));
  if (!plan || !suits_integer_kernels(*plan)) return false;
  const Shape& shape = plan->weights.shape();
  if (is_conv && (shape.from(2).elements() > 1 || is_depthwise(*plan, node.attributes) ||
                  ops::has_padding(node))) {
    return false;
  }
  ValueId rows = rw.producer(dequantize->inputs[0])->inputs[0];
  plan->activations = kUint8Rows;
  plan->before_rounding = strip_transform(
      rw, rows, is_conv ? shape[1] * node.attributes.integer("group", 1) : shape[0]);
  emit_product(rw, node, {is_conv ? transposed(rw, rows, order) : rows}, std::move(*plan));
  return true;
}

// The codes of a window's positions differ in scale, so a convolution rounds each window afresh.
// That also serves for one whose positions are in 8 bits.
bool fuse_shorts(Rewriter& rw, const Node& node) {
  std::optional<ProductPlan> plan = plan_product(rw, node, find_int16_weights(rw, node.inputs[1]));
  if (!plan || (plan->convolution && is_depthwise(*plan, node.attributes))) return false;
  plan->activations = kInt16Rows;
  emit_product(rw, node, {node.inputs[0]}, std::move(*plan));
  return true;
}

bool take_in_rounding(Rewriter& rw, Node& node, bool reads_rounded) {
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
  if (node.op != Op::Recurrence && (fuse_bytes(rw, node) || fuse_shorts(rw, node))) return true;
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

void fuse_row_rounding(Module& module) {
  const RoundedValues rounded(module);
  std::set<ValueId> readers;
  ir::for_each_node(module.graph, [&](const Node& node) {
    const bool is_product = node.op == Op::MatMul || node.op == Op::Conv;
    if ((is_product && (rounded.contains(node.inputs[0]) || rounded.contains(node.inputs[1]))) ||
        (node.op == Op::Recurrence && rounded.is_projected(node.inputs[0]))) {
      readers.insert(node.output());
    }
  });
  if (readers.empty()) return;
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    return take_in_rounding(rw, node, readers.contains(node.output()));
  });
  Rewriter::apply(module, &spell_out_dequantize);
}

}  // namespace narrowcast::cpu
