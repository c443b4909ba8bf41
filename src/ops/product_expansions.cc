#include "base/errors.h"
#include "ops/expansion.h"
#include "ops/registry.h"
#include "ops/require.h"
#include "ops/shaping.h"

namespace narrowcast::ops {
namespace {

Term times(Term x, float factor) { return factor == 1 ? x : x * factor; }

void gemm(Expansion& e) {
  const auto matrix = [&](size_t index, std::string_view transposed) {
    const Term x = e.input(index);
    if (x.rank().value_or(2) != 2) fail("input {} must be a matrix", index);
    return e.attributes().flag(transposed) ? x.apply(Op::Transpose) : x;
  };
  const Term a = matrix(0, "transA");
  const Term product =
      times(a.apply(Op::MatMul, {matrix(1, "transB")}), e.attributes().real("alpha", 1));
  const float beta = e.attributes().real("beta", 1);
  e.result(e.input(2) && beta != 0 ? product + times(e.input(2), beta) : product);
}

// Each group multiplies only the rows that chose it. `groups` lists the choices row by row.
Term multiply_group_by_group(Term x, Term weights, Term groups, Term choices) {
  std::vector<Term> places;
  std::vector<Term> products;
  for (int64_t group = 0; group < weights.known_size(0); ++group) {
    const Term chosen = groups.apply(Op::Equal, {x.ints({group})}).apply(Op::NonZero).squeezed({0});
    const Term matrix = weights.slice(0, group, group + 1).squeezed({0});
    places.push_back(chosen);
    products.push_back(x.apply(Op::Gather, {chosen / choices}).apply(Op::MatMul, {matrix}));
  }
  const Term sources =
      groups.apply(Op::ScatterElements, {concat(places, 0), count_up_to(groups.size_along(0))});
  return concat(products, 0).apply(Op::Gather, {sources});
}

void grouped_matmul(Expansion& e) {
  constexpr int64_t kMostSpelledOut = 1024;
  const Term x = e.input(0).with_rank(2);
  Term weights = e.input(1).with_rank(3);
  if (e.attributes().flag("transB")) weights = transposed_matrices(weights);
  const Term given = e.input(2).with_rank(2).cast(DType::kI64);
  const Term is_valid = given.apply(Op::GreaterOrEqual, {given.scalar(0)})
                            .apply(Op::And, {given.apply(Op::Less, {weights.size_along(0)})});
  const Term indices =
      require_that(given, is_valid, "each index must name a group, but one is {}", {given});
  const Term choices = indices.size_along(1);
  const Term groups = with_sizes(indices, {x.size_along(0) * choices});
  Term products;
  if (const int64_t count = weights.known_size(0); count > 0 && count <= kMostSpelledOut) {
    products = multiply_group_by_group(x, weights, groups, choices);
  } else {
    const Term rows = x.apply(Op::Gather, {count_up_to(groups.size_along(0)) / choices});
    products = rows.unsqueezed({1}).apply(Op::MatMul, {weights.apply(Op::Gather, {groups})});
  }
  const Term y = with_sizes(products, {sizes_of(indices), weights.size_along(2)});
  e.result(e.input(3) ? y + e.input(3).with_rank(2).apply(Op::Gather, {indices}) : y);
}

// A vector of scales or zero points for the left operand has one entry for each row.
Term by_row(Term parameter) {
  if (!parameter || parameter.rank() != 1) return parameter;
  const std::optional<Shape>& shape = parameter.builder->module().shape(parameter.id);
  return shape == Shape{1} ? parameter : parameter.apply(Op::Unsqueeze, {parameter.ints({1})});
}

// One entry for each filter, to broadcast over `weights`.
Term by_filter(Term parameter, Term weights) {
  if (!parameter || parameter.rank() == 0) return parameter;
  return parameter.along_channels_of(weights.apply(Op::Unsqueeze, {weights.ints({0})}));
}

Term centred(Term codes, Term zero_point) {
  const Term wide = codes.cast(DType::kI32);
  return zero_point ? wide - zero_point.cast(DType::kI32) : wide;
}

void matmul_integer(Expansion& e) {
  const Term a = centred(e.input(0), by_row(e.input(2)));
  e.result(a.apply(Op::MatMul, {centred(e.input(1), e.input(3))}));
}

void conv_integer(Expansion& e) {
  const Term x = centred(e.input(0), e.input(2));
  const Term weights = centred(e.input(1), by_filter(e.input(3), e.input(1)));
  e.result(x.apply(Op::Conv, {weights}, e.attributes()));
}

// Operand `first` and the scale and zero point that follow it.
Term dequantized(const Expansion& e, size_t first, int64_t axis) {
  const Term scale = e.input(first + 1);
  const Term zero_point = e.input(first + 2);
  if (scale.rank() > 1) {  // A batch of matrices has its own for each row or column of each.
    return (e.input(first).cast(scale.dtype()) - zero_point.cast(scale.dtype())) * scale;
  }
  return e.input(first).apply(Op::DequantizeLinear, {scale, zero_point}, {{"axis", axis}});
}

void qlinear_matmul(Expansion& e) {
  const Term a = dequantized(e, 0, -2);
  const Term product = a.apply(Op::MatMul, {dequantized(e, 3, -1)});
  e.result(product.apply(Op::QuantizeLinear, {e.input(6), e.input(7)}, {{"axis", -2}}));
}

void qlinear_conv(Expansion& e) {
  const Term x = dequantized(e, 0, 1);
  const Term weights = dequantized(e, 3, 0);
  Term bias = e.input(8);
  if (bias) bias = bias.apply(Op::DequantizeLinear, {e.input(1) * e.input(4)}, {{"axis", 0}});
  const Term product = x.apply(Op::Conv, {weights, bias}, e.attributes());
  e.result(product.apply(Op::QuantizeLinear, {e.input(6), e.input(7)}));
}

constexpr Definition kProductExpansions[] = {
    expanded(Op::Gemm, gemm, Role::kProduct),
    expanded(Op::GroupedMatMul, grouped_matmul, Role::kProduct),
    expanded(Op::MatMulInteger, matmul_integer, Role::kProduct),
    expanded(Op::ConvInteger, conv_integer, Role::kProduct),
    expanded(Op::QLinearMatMul, qlinear_matmul, Role::kProduct),
    expanded(Op::QLinearConv, qlinear_conv, Role::kProduct),
};

}  // namespace

std::span<const Definition> product_expansions() { return kProductExpansions; }

}  // namespace narrowcast::ops
