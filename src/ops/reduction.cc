#include "ops/reduction.h"

#include "ops/checks.h"
#include "ops/registry.h"
#include "tensor/views.h"

namespace narrowcast::ops {
namespace {

using ir::Type;

bool finds_index(Op op) { return op == Op::ArgMax || op == Op::ArgMin; }

Type reduced_type(const Query& q, size_t) {
  const DType dtype = finds_index(q.node().op) ? DType::kI64 : q.dtype(0);
  if (!q.shape(0) || (q.has(1) && !q.data(1))) return {dtype};
  return {dtype, reduced_shape(q, reduced_axes(q))};
}

constexpr Definition kReductionRules[] = {
    core(Op::ReduceSum, reduced_type),  core(Op::ReduceMean, reduced_type),
    core(Op::ReduceMax, reduced_type),  core(Op::ReduceMin, reduced_type),
    core(Op::ReduceProd, reduced_type), core(Op::ArgMax, reduced_type),
    core(Op::ArgMin, reduced_type),     core(Op::CumSum, like_first),
    core(Op::CumProd, like_first),
};

}  // namespace

Dims reduced_axes(const Query& query) {
  const int64_t rank = query.shape(0)->size();
  const ir::Attributes& attributes = query.attributes();
  if (finds_index(query.node().op)) return {resolve_axis(attributes.integer("axis", 0), rank)};
  Dims axes = resolve_axes(query.dims(1).value_or(Dims{}), rank);
  if (axes.empty() && !attributes.flag("noop_with_empty_axes")) return Dims::range(0, rank);
  std::ranges::sort(axes);
  return axes;
}

Shape reduced_shape(const Query& query, const Dims& axes) {
  const Shape& shape = *query.shape(0);
  const bool keep = query.attributes().flag("keepdims", true);
  Shape result;
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (keep || !axes.contains(axis)) result.push_back(axes.contains(axis) ? 1 : shape[axis]);
  }
  return result;
}

std::span<const Definition> reduction_rules() { return kReductionRules; }

}  // namespace narrowcast::ops
