#include "quantize/weight_layout.h"

#include "tensor/views.h"

namespace narrowcast::quantize {

int64_t WeightOperand::depth(const ir::Module& module, const ir::Node& node) const {
  const Tensor& weights = *module.constant(node.inputs[index]);
  return weights.size() / weights.shape()[axis];
}

std::vector<WeightOperand> weight_operands(const ir::Module& module, const ir::Node& node) {
  using ir::Op;
  std::vector<WeightOperand> operands;
  const auto consider = [&](size_t index, int64_t axis) {
    const Tensor* weights = module.constant(node.input(index));
    if (weights && is_float(weights->dtype()) && weights->rank() >= 2 && weights->size() > 0) {
      operands.push_back({index, resolve_axis(axis, weights->rank())});
    }
  };
  if (node.op == Op::MatMul) {
    consider(0, -2);
    consider(1, -1);
  } else if (node.op == Op::Gemm) {
    consider(1, node.attributes.flag("transB") ? 0 : 1);
  } else if (node.op == Op::Conv || node.op == Op::ConvTranspose) {
    consider(1, node.op == Op::Conv ? 0 : 1);
  } else if (node.op == Op::LSTM || node.op == Op::GRU || node.op == Op::RNN) {
    consider(1, 1);
    consider(2, 1);
  } else if (node.op == Op::Gather && node.attributes.integer("axis", 0) == 0) {
    consider(0, 0);
  }
  return operands;
}

const Tensor* bias_by_channel(const ir::Module& module, const ir::Node& node) {
  const Tensor* bias = module.constant(node.input(2));
  if (node.op == ir::Op::Conv) return bias;
  const Tensor* weights = module.constant(node.input(1));
  if (node.op != ir::Op::Gemm || !bias || !weights || bias->rank() != 1) return nullptr;
  return bias->size() == weights->shape()[node.attributes.flag("transB") ? 0 : 1] ? bias : nullptr;
}

Dims axis_first(int64_t rank, int64_t axis) {
  return Dims{axis} + Dims::range(0, rank).without(axis);
}

Tensor as_rows(const Tensor& weights, int64_t axis) {
  const int64_t channels = weights.shape()[axis];
  return reshaped(permuted(weights, axis_first(weights.rank(), axis)),
                  {channels, weights.size() / channels});
}

Tensor from_rows(const Tensor& rows, const Tensor& like, int64_t axis) {
  const Dims order = axis_first(like.rank(), axis);
  return permuted(reshaped(rows, permuted(like.shape(), order)), inverse_permutation(order));
}

Tensor along_axis(const Tensor& values, int64_t axis, int64_t rank) {
  return reshaped(values, Shape{values.size()} + Shape::filled(rank - axis - 1, 1));
}

}  // namespace narrowcast::quantize
