#include "backends/cpu/fuse_moments.h"
#include "backends/cpu/fusions.h"
#include "kernels/rows.h"
#include "passes/matching.h"
#include "tensor/reader.h"

namespace narrowcast::cpu {
namespace {

using kernels::Normalization;

// The mean of `operand` over its last `axes`, which are kept.
struct Mean {
  ValueId operand = kAbsent;
  int64_t axes = 0;

  bool operator==(const Mean&) const = default;
};

Mean as_mean(const Rewriter& rw, ValueId value) {
  const Node* mean = rw.producer(value, Op::ReduceMean);
  const Tensor* given = mean ? rw.module().constant(mean->input(1)) : nullptr;
  if (!given || !mean->attributes.flag("keepdims", true)) return {};
  const ValueId x = mean->inputs[0];
  const std::vector<int64_t> axes = given->to_vector<int64_t>();
  for (int64_t from_end = std::ssize(axes); const int64_t axis : axes) {
    if (axis != -from_end && (axis < 0 || axis + from_end != rw.module().rank(x))) return {};
    --from_end;
  }
  return axes.empty() ? Mean{} : Mean{x, std::ssize(axes)};
}

// Such a value has its channels last in memory, so its last axis lies far apart.
bool comes_from_convolution(const Rewriter& rw, ValueId value, int depth = 0) {
  constexpr int kMostDepth = 4;
  const Node* node = depth < kMostDepth ? rw.producer(value) : nullptr;
  if (!node) return false;
  if (node->op == Op::Conv || node->op == Op::ConvTranspose) return true;
  return (node->op == Op::Add || node->op == Op::Mul || node->op == Op::Div) &&
         std::ranges::any_of(node->inputs, [&](ValueId input) {
           return comes_from_convolution(rw, input, depth + 1);
         });
}

// y, if `value` is 1 / y.
ValueId inverted(const Rewriter& rw, ValueId value) {
  if (const Node* reciprocal = rw.producer(value, Op::Reciprocal)) return reciprocal->inputs[0];
  const Node* div = rw.producer(value, Op::Div);
  return div && passes::scalar_beside(rw, div->inputs[0], div->inputs[1]) == 1 ? div->inputs[1]
                                                                               : kAbsent;
}

// Fuses x / `divisor`, if that is sqrt(mean(x * x) + epsilon).
bool fuse_quotient(Rewriter& rw, const Node& node, ValueId x, ValueId divisor) {
  const Node* root = rw.producer(divisor, Op::Sqrt);
  const auto guarded =
      passes::split_scalar(rw, root ? rw.producer(root->inputs[0], Op::Add) : nullptr);
  const Mean variance = guarded ? as_mean(rw, guarded->first) : Mean{};
  const Node* square = rw.producer(variance.operand, Op::Mul);
  if (!guarded || !square || square->inputs != ValueIds{x, x}) return false;
  const Node* difference = rw.producer(x, Op::Sub);
  const Mean mean = difference ? as_mean(rw, difference->inputs[1]) : Mean{};
  const bool centred = difference && mean == Mean{difference->inputs[0], variance.axes};
  if (centred && (mean.axes > 1 || comes_from_convolution(rw, mean.operand))) {
    const ir::Type type = rw.module().values[guarded->first].type;
    rw.define(node.output(), normalized(rw, mean.operand, {mean.axes}, guarded->second, type));
    return true;
  }
  if (variance.axes > 1) return false;
  rw.emit({.op = Op::FusedNorm,
           .inputs = {centred ? difference->inputs[0] : x},
           .outputs = node.outputs,
           .plan = Normalization{centred, static_cast<float>(guarded->second)}});
  return true;
}

// Takes a multiplication by a gain, or the addition of a shift, into the FusedNorm before it.
bool absorb(Rewriter& rw, const Node& node, ValueId normal, ValueId operand) {
  const Node* norm = rw.sole_producer(normal, Op::FusedNorm);
  if (!norm) return false;
  const Tensor vector = passes::small_constant(rw, operand);
  if (!vector || vector.rank() != 1) return false;
  Node fused = *norm;
  auto& plan = std::any_cast<Normalization&>(fused.plan);
  Tensor& slot = node.op == Op::Mul ? plan.gain : plan.shift;
  if (slot || plan.shift || vector.size() == 1 ||
      (plan.gain && plan.gain.size() != vector.size())) {
    return false;
  }
  slot = vector.contiguous();
  fused.outputs = node.outputs;
  rw.emit(std::move(fused));
  return true;
}

bool fuse_normalization(Rewriter& rw, Node& node) {
  if (rw.module().dtype(node.output()) != DType::kF32) return false;
  if (node.op == Op::Div) return fuse_quotient(rw, node, node.inputs[0], node.inputs[1]);
  for (size_t side = 0; side < 2 && (node.op == Op::Mul || node.op == Op::Add); ++side) {
    const ValueId x = node.inputs[side];
    const ValueId other = node.inputs[1 - side];
    const ValueId divisor = node.op == Op::Mul ? inverted(rw, other) : kAbsent;
    if (divisor != kAbsent && fuse_quotient(rw, node, x, divisor)) return true;
    if (absorb(rw, node, x, other) || merge_gain_or_shift(rw, node, x, other)) return true;
  }
  return false;
}

}  // namespace

void fuse_normalizations(Module& module) { Rewriter::apply(module, &fuse_normalization); }

}  // namespace narrowcast::cpu
