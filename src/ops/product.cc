#include "ops/product.h"

#include "base/errors.h"
#include "ops/registry.h"
#include "ops/window.h"
#include "tensor/views.h"

namespace narrowcast::ops {
namespace {

using ir::Type;

// The number of groups, once the ranks and the weights' first dimension are known to suit it.
int64_t checked_groups(const ir::Attributes& attributes, const Shape& x, const Shape& weights) {
  if (x.size() < 3 || x.size() != weights.size()) {
    fail("input {} and weights {} must have the same rank, of 3 or more", to_string(x),
         to_string(weights));
  }
  const int64_t groups = attributes.integer("group", 1);
  if (groups < 1 || (weights[0] != kDynamic && weights[0] % groups != 0)) {
    fail("weights {} cannot be divided into {} groups", to_string(weights), groups);
  }
  return groups;
}

Shape conv_transpose_shape(const ir::Attributes& attributes, const Shape& x, const Shape& weights) {
  const int64_t groups = checked_groups(attributes, x, weights);
  agreed_size(x[1], weights[0], "the input channels of the data and of the weights");
  const Shape leading{x[0], Shape{weights[1], groups}.elements()};
  if (weights.from(2).contains(kDynamic)) return leading + Shape::filled(x.size() - 2, kDynamic);
  return leading + transposed_window(attributes, x.from(2), weights.from(2)).input;
}

Type matmul(const Query& q, size_t) {
  if (!q.shape(0) || !q.shape(1)) return {q.dtype(0)};
  return {q.dtype(0), matmul_shape(*q.shape(0), *q.shape(1))};
}

Type conv(const Query& q, size_t) {
  if (!q.shape(1)) return {q.dtype(0)};
  const Shape& weights = *q.shape(1);
  const Shape x = q.shape(0) ? *q.shape(0) : Shape::filled(weights.size(), kDynamic);
  const auto shape_of = q.node().op == Op::Conv ? conv_shape : conv_transpose_shape;
  const Shape result = shape_of(q.attributes(), x, weights);
  agreed_size(q.size(2), result[1], "the length of the bias and the output channels");
  return {q.dtype(0), result};
}

Type pool(const Query& q, size_t output) {
  const DType dtype = output == 0 ? q.dtype(0) : DType::kI64;
  const Shape* shape = q.shape(0);
  if (!shape) return {dtype};
  return {dtype, shape->slice(0, std::min<int64_t>(2, shape->size())) +
                     pool_window(q.attributes(), *shape).output};
}

Type determinant(const Query& q, size_t) {
  const Shape* shape = q.shape(0);
  if (!shape) return {q.dtype(0)};
  const int64_t batch = shape->size() - 2;
  if (batch < 0) fail("expected at least 2 dimensions, but got {}", to_string(*shape));
  agreed_size((*shape)[batch], shape->back(), "the numbers of rows and of columns");
  return {q.dtype(0), shape->slice(0, batch)};
}

constexpr Definition kProductRules[] = {
    core(Op::MatMul, matmul, Role::kProduct),
    core(Op::Conv, conv, Role::kProduct),
    core(Op::ConvTranspose, conv, Role::kProduct),
    core(Op::MaxPool, pool),
    core(Op::AveragePool, pool),
    core(Op::Det, determinant),
};

}  // namespace

Shape matmul_shape(const Shape& a, const Shape& b) {
  if (a.empty() || b.empty()) fail("the operands cannot be scalars");
  const int64_t a_batch = std::max<int64_t>(a.size() - 2, 0);
  const int64_t b_batch = std::max<int64_t>(b.size() - 2, 0);
  if (a.back() != b[b_batch] && a.back() != kDynamic && b[b_batch] != kDynamic) {
    fail("cannot multiply {} by {}", to_string(a), to_string(b));
  }
  return broadcast_shapes(a.slice(0, a_batch), b.slice(0, b_batch)) +
         a.slice(a_batch, a.size() - 1) + b.from(b_batch + 1);
}

void check_conv(const ir::Attributes& attributes, const Shape& x, const Shape& weights) {
  const int64_t groups = checked_groups(attributes, x, weights);
  agreed_size(x[1], Shape{weights[1], groups}.elements(),
              "the input channels of the data and of the weights");
}

Shape conv_shape(const ir::Attributes& attributes, const Shape& x, const Shape& weights) {
  check_conv(attributes, x, weights);
  const Shape leading{x[0], weights[0]};
  if (weights.from(2).contains(kDynamic)) return leading + Shape::filled(x.size() - 2, kDynamic);
  return leading + window(attributes, x.from(2), weights.from(2)).output;
}

std::span<const Definition> product_rules() { return kProductRules; }

bool is_depthwise(const ir::Attributes& attributes, const Shape& weights) {
  return weights[0] > 1 && weights[1] == 1 && attributes.integer("group", 1) == weights[0];
}

bool has_padding(const ir::Node& conv) {
  return std::ranges::any_of(conv.attributes.dims("pads", {}), [](int64_t n) { return n != 0; });
}

}  // namespace narrowcast::ops
