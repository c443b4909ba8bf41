#include <cmath>

#include "backends/cpu/fusions.h"
#include "backends/cpu/reduction.h"
#include "kernels/bags.h"
#include "passes/matching.h"
#include "tensor/reader.h"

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

bool fuse_bags(Rewriter& rw, const Node& node) {
  const Module& module = rw.module();
  const Node* dequantize = rw.sole_producer(node.inputs[0], Op::Dequantize);
  const std::optional<Quantization> map = passes::constant_map(module, dequantize);
  const Node* gather = rw.sole_producer((map ? *dequantize : node).inputs[0], Op::Gather);
  const Tensor* axes = module.constant(node.input(1));
  if (!gather || gather->attributes.integer("axis", 0) != 0 ||
      module.rank(gather->inputs[0]) != 2 || !axes || axes->size() != 1) {
    return false;
  }
  const Shape indices = module.shape(gather->inputs[1]).value_or(Shape{});
  const auto axis = scalar_of<int64_t>(*axes);
  if (indices.empty() || indices.back() < 1 || indices.back() > kernels::Bags::kMostRows ||
      (axis != -2 && axis != indices.size() - 1)) {
    return false;
  }
  Shape shape = indices;
  shape.back() = module.shape(gather->inputs[0]).value_or(Shape{kDynamic}).back();
  ValueId sums = rw.module().add({.type = {DType::kF32, shape}});
  // It stands in for the Gather, which a bad index should name.
  Node fused = *gather;
  fused.op = Op::FusedBags;
  fused.outputs = {sums};
  fused.plan = kernels::Bags{node.op == Op::ReduceMean, map.value_or(Quantization{1, 0})};
  rw.emit(std::move(fused));
  if (node.attributes.flag("keepdims", true)) sums = rw.add(Op::Unsqueeze, {sums, rw.ints({-2})});
  rw.replace(node.output(), sums);
  return true;
}

bool fuse_reduction(Rewriter& rw, Node& node) {
  const DType dtype = rw.module().dtype(node.output());
  const std::optional<Kind> kind = kind_of(node.op, dtype);
  if (!kind) return false;
  const bool sums = kind == Kind::kSum || kind == Kind::kMean;
  if (sums && dtype == DType::kF32 && fuse_bags(rw, node)) return true;
  ReductionPlan plan{{.kind = *kind, .dtype = dtype == DType::kF32 ? dtype : DType::kF64}};
  ValueId& x = node.inputs[0];
  if (is_float(dtype)) {
    if (sums) std::tie(x, plan.reduction.power) = as_power(rw, x);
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
  const auto* chain = std::any_cast<kernels::Chain>(&node.plan);
  for (size_t slot = 0; chain && slot < node.inputs.size(); ++slot) {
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
    plan.post_ops = *chain;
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
