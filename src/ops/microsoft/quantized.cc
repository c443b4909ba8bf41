#include "base/errors.h"
#include "ops/microsoft/families.h"

namespace narrowcast::ops::microsoft {
namespace {

// Operand `first`, with the scale and zero point that follow it.
Term dequantized(const Expansion& e, size_t first, ir::Attributes attributes = {}) {
  return e.input(first).apply(Op::DequantizeLinear, {e.input(first + 1), e.input(first + 2)},
                              std::move(attributes));
}

// `x` in the scale of operand `scale`. Without a zero point after that, its type is that of `like`.
Term quantized(const Expansion& e, Term x, size_t scale, Term like) {
  const Term zero_point = e.input(scale + 1) ? e.input(scale + 1) : like.scalar(0);
  return x.apply(Op::QuantizeLinear, {e.input(scale), zero_point});
}

template <Op Standard>
void same_as(Expansion& e) {
  e.result(e.input(0).apply(Standard, {e.input(1), e.input(2)},
                            {{"axis", e.attributes().integer("axis", 1)}}));
}

template <Op Real>
void unary(Expansion& e) {
  e.result(quantized(e, dequantized(e, 0).apply(Real, {}, e.attributes()), 3, e.input(0)));
}

template <Op Real>
void binary(Expansion& e) {
  const Term a = dequantized(e, 0);
  e.result(quantized(e, a.apply(Real, {dequantized(e, 3)}), 6, e.input(0)));
}

// `work` on an image with its channels first, and with the node's other attributes.
Term in_own_layout(const Expansion& e, Term x,
                   FunctionRef<Term(Term, const ir::Attributes&)> work) {
  ir::Attributes attributes = e.attributes();
  attributes.erase("channels_last");
  if (!e.attributes().flag("channels_last", e.node().op == Op::MsNhwcMaxPool))
    return work(x, attributes);
  const int64_t rank = x.rank().value_or(0);
  if (rank < 3) fail("channels_last needs a known rank of 3 or more");
  const Dims there = Dims{0, rank - 1} + Dims::range(1, rank - 1);
  const Dims back = Dims{0} + Dims::range(2, rank) + Dims{1};
  return work(x.transposed({there.begin(), there.end()}), attributes)
      .transposed({back.begin(), back.end()});
}

template <Op Real>
void pool(Expansion& e) {
  const auto pooled = [](Term x, const ir::Attributes& attributes) {
    return x.apply(Real, {}, attributes);
  };
  e.result(quantized(e, in_own_layout(e, dequantized(e, 0), pooled), 3, e.input(0)));
}

void max_pool(Expansion& e) {
  e.result(in_own_layout(e, e.input(0), [](Term x, const ir::Attributes& attributes) {
    return x.apply(Op::MaxPool, {}, attributes);
  }));
}

void reduce_mean(Expansion& e) {
  const Term x = dequantized(e, 0);
  const Term mean = x.apply(Op::ReduceMean, {x.ints(*e.attributes().find<ir::Ints>("axes"))},
                            {{"keepdims", e.attributes().integer("keepdims", 1)}});
  e.result(quantized(e, mean, 3, e.input(0)));
}

void convolution(Expansion& e) {
  e.result(in_own_layout(e, e.input(0), [&](Term x, const ir::Attributes& attributes) {
    ValueIds operands = e.node().inputs;
    operands[0] = x.id;
    return Term{x.builder, x.builder->add(Op::QLinearConv, operands, attributes)};
  }));
}

void softmax(Expansion& e) {
  const int64_t axis = e.attributes().integer("axis", -1);
  Term x = dequantized(e, 0);
  if (e.attributes().integer("opset", 0) >= 13 || axis == -1) {
    x = x.apply(Op::Softmax, {}, {{"axis", axis}});
  } else {
    const Term rows = x.apply(Op::Flatten, {}, {{"axis", axis}});
    x = rows.apply(Op::Softmax, {}, {{"axis", -1}}).reshaped(x.apply(Op::Shape));
  }
  e.result(quantized(e, x, 3, e.input(0)));
}

void select(Expansion& e) {
  const Term chosen = dequantized(e, 1);
  e.result(quantized(e, where(e.input(0), chosen, dequantized(e, 4)), 7, e.input(1)));
}

void join(Expansion& e) {
  std::vector<Term> parts;
  for (size_t i = 2; i < e.node().inputs.size(); i += 3) parts.push_back(dequantized(e, i));
  e.result(quantized(e, concat(parts, e.attributes().integer("axis", 0)), 0, e.input(1)));
}

void quantized_gemm(Expansion& e) {
  if (!e.input(7) != !e.input(8)) fail("y_scale and y_zero_point go together");
  ir::Attributes attributes = e.attributes();
  attributes.set("beta", attributes.real("alpha", 1));
  const Term a = dequantized(e, 0);
  const Term b = dequantized(e, 3, {{"axis", attributes.flag("transB") ? 0 : 1}});
  Term bias = e.input(6);
  if (bias) {
    const Term unit = e.input(1) * e.input(4);
    bias = bias.cast(unit.dtype()) * unit;
  }
  const Term y = a.apply(Op::Gemm, {b, bias}, attributes);
  e.result(e.input(7) ? quantized(e, y, 7, e.input(8)) : y);
}

void matmul_to_float(Expansion& e) {
  const Term y =
      integer_product({e.input(0), e.input(2), e.input(4)}, {e.input(1), e.input(3), e.input(5)});
  e.result(with_bias(y, e.input(6)));
}

void dynamic_matmul(Expansion& e) {
  const Term y =
      integer_product(dynamically_quantized(e.input(0)), {e.input(1), e.input(2), e.input(3)});
  e.result(with_bias(y, e.input(4)));
}

// An LSTM with transposed, quantised weights, whose products quantise their activations
// dynamically.
void lstm(Expansion& e) {
  const auto weights = [&](size_t operand, size_t scale) {
    const auto by_column = [&](Term x) { return x.unsqueezed({1}).reshaped({0, 1, -1}); };
    const DType dtype = e.input(scale).dtype();
    const Term zero_point = e.input(scale + 1);
    const Tensor* known = e.builder().module().constant(zero_point.id);
    Term real = e.input(operand).with_rank(3).cast(dtype);
    // Without a subtraction, the kernels can multiply the codes themselves.
    if (!known || *known != Tensor::zeros(known->dtype(), known->shape())) {
      real = real - by_column(zero_point.cast(dtype));
    }
    return (real * by_column(e.input(scale))).transposed({0, 2, 1}).id;
  };
  ir::Node plain = e.node();
  plain.op = Op::LSTM;
  plain.attributes.set("quantizes_state", 1);
  plain.inputs.resize(8);
  plain.inputs[0] = dynamically_fake_quantized(e.input(0)).id;
  plain.inputs[1] = weights(1, 8);
  plain.inputs[2] = weights(2, 10);
  for (const ValueId result : Expansion::of(e.builder(), plain)) e.result({&e.builder(), result});
}

constexpr Definition kQuantizedExpansions[] = {
    expanded(Op::MsQuantizeLinear, same_as<Op::QuantizeLinear>),
    expanded(Op::MsDequantizeLinear, same_as<Op::DequantizeLinear>),
    expanded(Op::MsQLinearSigmoid, unary<Op::Sigmoid>),
    expanded(Op::MsQLinearLeakyRelu, unary<Op::LeakyRelu>),
    expanded(Op::MsQLinearAdd, binary<Op::Add>),
    expanded(Op::MsQLinearMul, binary<Op::Mul>),
    expanded(Op::MsQLinearAveragePool, pool<Op::AveragePool>),
    expanded(Op::MsQLinearGlobalAveragePool, pool<Op::GlobalAveragePool>),
    expanded(Op::MsQLinearReduceMean, reduce_mean),
    expanded(Op::MsNhwcMaxPool, max_pool),
    expanded(Op::MsQLinearConv, convolution),
    expanded(Op::MsQLinearSoftmax, softmax),
    expanded(Op::MsQLinearWhere, select),
    expanded(Op::MsQLinearConcat, join),
    expanded(Op::MsQGemm, quantized_gemm),
    expanded(Op::MsMatMulIntegerToFloat, matmul_to_float),
    expanded(Op::MsDynamicQuantizeMatMul, dynamic_matmul),
    expanded(Op::MsDynamicQuantizeLSTM, lstm),
};

}  // namespace

Term integer_product(const Quantized& a, const Quantized& b) {
  // The sums are too large for a 16-bit float.
  const DType dtype = b.scale.dtype();
  const DType wide = is_half(dtype) ? DType::kF32 : dtype;
  const Term unit = a.scale.cast(wide) * b.scale.cast(wide);
  const Term sums = a.codes.apply(Op::MatMulInteger, {b.codes, a.zero_point, b.zero_point});
  return (sums.cast(wide) * unit).cast(dtype);
}

std::span<const Definition> quantized_expansions() { return kQuantizedExpansions; }

}  // namespace narrowcast::ops::microsoft
