#include "passes/quantized_weights.h"

#include "ops/expansion.h"
#include "ops/quantize.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::passes {
namespace {

Tensor with_rank(const Tensor& x, int64_t rank) {
  return reshaped(x, Shape::filled(rank - x.rank(), 1) + x.shape());
}

}  // namespace

QuantizedWeights QuantizedWeights::transposed(const Dims& order) const {
  const auto moved = [&](const Tensor& x) {
    return x && x.rank() > 0 ? permuted(with_rank(x, order.size()), order) : x;
  };
  return {moved(codes), moved(scales), moved(zero_points), encoding,
          has_blocks() ? inverse_permutation(order)[axis] : 0};
}

std::optional<QuantizedWeights> find_quantized_weights(const Rewriter& rw, ValueId value) {
  const Node* node = rw.producer(value, Op::Dequantize);
  if (!node) return std::nullopt;
  std::array<Tensor, 3> operands;
  for (size_t i = 0; i < node->inputs.size(); ++i) {
    const Tensor* constant = rw.module().constant(node->inputs[i]);
    if (!constant) return std::nullopt;
    operands[i] = *constant;
  }
  return {{operands[0], operands[1], operands[2], ops::encoding_of(*node),
           node->attributes.integer("axis", 0)}};
}

ValueId add_quantized_weights(Rewriter& rw, const QuantizedWeights& weights,
                              const std::string& name) {
  const ops::Codes codes{rw.constant(weights.codes, name), rw.constant(weights.scales),
                         weights.zero_points ? rw.constant(weights.zero_points) : kAbsent};
  return ops::add_dequantize(rw, codes, weights.encoding, weights.axis);
}

Tensor zero_padded(const Tensor& matrix, const Shape& shape) {
  Tensor padded = Tensor::zeros(matrix.dtype(), shape);
  copy(matrix, padded.view(matrix.shape(), padded.strides()));
  return padded;
}

ValueId gather_before_dequantizing(Rewriter& rw, const Node& node) {
  if (node.op != Op::Gather || node.attributes.integer("axis", 0) != 0) return kAbsent;
  const std::optional<QuantizedWeights> table = find_quantized_weights(rw, node.inputs[0]);
  if (!table || table->has_blocks() || !is_whole_byte_code(table->codes.dtype()) ||
      table->codes.rank() == 0) {
    return kAbsent;
  }
  const DType dtype = table->scales.dtype();
  const auto rows_of = [&](const Tensor& parameter) -> ops::Term {
    const Tensor all = with_rank(parameter, table->codes.rank()).contiguous(dtype);
    if (all.shape()[0] == 1) return {&rw, rw.constant(selected(all, 0, 0))};
    return {&rw, rw.add(Op::Gather, {rw.constant(all), node.inputs[1]})};
  };
  const ValueId codes = rw.producer(node.inputs[0])->inputs[0];
  const ValueId gathered =
      rw.add({.op = Op::Gather, .inputs = {codes, node.inputs[1]}, .name = node.name}, 1)[0];
  ops::Term rows = ops::Term{&rw, gathered}.cast(dtype);
  if (table->zero_points) rows = rows - rows_of(table->zero_points);
  return (rows * rows_of(table->scales)).id;
}

}  // namespace narrowcast::passes
