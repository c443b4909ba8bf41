#include <cmath>

#include "backends/cpu/fusions.h"
#include "backends/cpu/reduction.h"
#include "passes/matching.h"

namespace narrowcast::cpu {
namespace {

using Kind = kernels::Reduction::Kind;

std::optional<Kind> kind_of(Op op, DType dtype) {
  const bool real = dtype == DType::kF32 || dtype == DType::kF64;
  // fp64 holds each of these integers, but not their products.
  if (!real && !is_byte(dtype) && dtype != DType::kI32) return std::nullopt;
  if (op == Op::ReduceSum) return Kind::kSum;
  if (op == Op::ReduceMax) return Kind::kMax;
  if (op == Op::ReduceMin) return Kind::kMin;
  if (op == Op::ReduceMean && real) return Kind::kMean;
  if (op == Op::ReduceProd && real) return Kind::kProduct;
  return std::nullopt;
}

// x and p, if `value` is |x|^p. Otherwise `value` and zero.
std::pair<ValueId, double> as_power(const Rewriter& rw, ValueId value) {
  const Node* node = rw.sole_producer(value);
  if (!node) return {value, 0};
  if (node->op == Op::Abs) return {node->inputs[0], 1};
  if (node->op == Op::Mul && node->inputs[0] == node->inputs[1]) return {node->inputs[0], 2};
  const Node* magnitude = node->op == Op::Pow ? rw.producer(node->inputs[0], Op::Abs) : nullptr;
  const double power =
      magnitude ? passes::scalar_beside(rw, node->inputs[1], node->inputs[0]).value_or(0) : 0;
  if (power > 0 && std::isfinite(power)) return {magnitude->inputs[0], power};
  return {value, 0};
}

// What `value` was widened from, if that is a type which the kernel reads.
ValueId before_widening(const Rewriter& rw, ValueId value) {
  const Node* cast = rw.producer(value, Op::Cast);
  const DType from = cast ? rw.module().dtype(cast->inputs[0]) : DType::kNone;
  const bool readable =
      is_half(from) || is_byte(from) || from == DType::kI32 || from == DType::kF32;
  return readable ? cast->inputs[0] : value;
}

bool fuse_reduction(Rewriter& rw, Node& node) {
  const DType dtype = rw.module().dtype(node.output());
  const std::optional<Kind> kind = kind_of(node.op, dtype);
  if (!kind) return false;
  ReductionPlan plan{{.kind = *kind, .dtype = dtype == DType::kF32 ? dtype : DType::kF64}};
  ValueId& x = node.inputs[0];
  if (is_float(dtype)) {
    if (kind == Kind::kSum || kind == Kind::kMean)
      std::tie(x, plan.reduction.power) = as_power(rw, x);
    x = before_widening(rw, x);
  }
  node.op = Op::FusedReduction;
  node.plan = std::move(plan);
  return false;
}

// The kernel totals integers in fp64 whatever its results are, so it can round those itself.
bool take_rounding(Rewriter& rw, const Node& cast) {
  const Module& module = rw.module();
  const Node* reduction = rw.sole_producer(cast.inputs[0], Op::FusedReduction);
  if (!reduction || module.dtype(cast.inputs[0]) != DType::kF64 ||
      module.dtype(cast.output()) != DType::kF32 || is_float(module.dtype(reduction->inputs[0]))) {
    return false;
  }
  Node fused = *reduction;
  std::any_cast<ReductionPlan&>(fused.plan).reduction.dtype = DType::kF32;
  fused.outputs = cast.outputs;
  rw.emit(std::move(fused));
  return true;
}

bool take_post_ops(Rewriter& rw, Node& node) {
  if (node.op == Op::Cast) return take_rounding(rw, node);
  const Module& module = rw.module();
  for (size_t slot = 0; node.op == Op::FusedChain && slot < node.inputs.size(); ++slot) {
    const ValueId result = node.inputs[slot];
    const Node* reduction = rw.sole_producer(result, Op::FusedReduction);
    if (!reduction || module.dtype(result) != DType::kF32 ||
        module.dtype(node.output()) != DType::kF32 ||
        module.shape(result) != module.shape(node.output())) {
      continue;
    }
    Node fused = *reduction;
    auto& plan = std::any_cast<ReductionPlan&>(fused.plan);
    if (plan.post_ops) continue;
    plan.post_ops = std::any_cast<kernels::Chain>(node.plan);
    plan.result_slot = slot;
    fused.inputs.resize(ReductionPlan::kFirstPostOperand, kAbsent);
    std::ranges::remove_copy(node.inputs, std::back_inserter(fused.inputs), result);
    fused.outputs = node.outputs;
    rw.emit(std::move(fused));
    return true;
  }
  return false;
}

}  // namespace

void fuse_reductions(Module& module) { Rewriter::apply(module, &fuse_reduction); }

void fuse_post_ops(Module& module) { Rewriter::apply(module, &take_post_ops); }

}  // namespace narrowcast::cpu
