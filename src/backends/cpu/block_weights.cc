#include "backends/cpu/block_weights.h"

#include "ops/movement.h"
#include "passes/matching.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

using kernels::BlockWeights;

Tensor swapped(const Tensor& matrix) { return permuted(matrix, {1, 0}); }

// `transposed` says that `node` makes [columns, depth].
std::optional<BlockWeights> behind_dequantize(const Rewriter& rw, const Node& node,
                                              bool transposed) {
  const Tensor* codes = rw.module().constant(node.inputs[0]);
  const Tensor scales = passes::small_constant(rw, node.inputs[1]);
  const Tensor zero_points =
      node.input(2) == kAbsent ? Tensor::scalar(0.0F) : passes::small_constant(rw, node.inputs[2]);
  const int64_t block = node.attributes.integer("block_size", 0);
  const bool along_rows = node.attributes.integer("axis", 1) % 2 != 0;
  if (!codes || codes->rank() != 2 || scales.rank() != 2 || !zero_points || block < 1 ||
      along_rows != transposed ||
      (zero_points.rank() != 0 && zero_points.shape() != scales.shape())) {
    return std::nullopt;
  }
  const auto by_column = [&](const Tensor& x) { return transposed ? x : swapped(x); };
  return {{by_column(*codes), by_column(scales),
           by_column(broadcast_to(zero_points, scales.shape())), block}};
}

// (Cast(codes) - zero points) * scales, with a row for each block, reshaped to [columns, depth].
std::optional<BlockWeights> behind_reshape(const Rewriter& rw, const Node& reshape) {
  const Module& module = rw.module();
  const Node* product = rw.producer(reshape.inputs[0], Op::Mul);
  if (!product) return std::nullopt;
  const Node* difference = rw.producer(product->inputs[0], Op::Sub);
  const Node* cast = rw.producer((difference ? difference : product)->inputs[0], Op::Cast);
  // A model of 16-bit floats casts to those first, which hold every code.
  const Node* inner = cast ? rw.producer(cast->inputs[0], Op::Cast) : nullptr;
  if (inner && is_half(module.dtype(inner->output()))) cast = inner;
  const Tensor* codes = cast ? module.constant(cast->inputs[0]) : nullptr;
  const std::optional<Shape>& shape = module.shape(reshape.output());
  if (!codes || codes->rank() != 2 || codes->size() == 0 || !shape || shape->size() != 2 ||
      shape->elements() != codes->size() || shape->back() % codes->shape()[1] != 0) {
    return std::nullopt;
  }
  const int64_t block = codes->shape()[1];
  const Shape blocks{(*shape)[0], shape->back() / block};
  const auto for_each_block = [&](const Tensor& x) {
    if (x && x.rank() == 0) return broadcast_to(x, blocks);
    return x && x.shape() == Shape{codes->shape()[0], 1} ? reshaped(x, blocks) : Tensor{};
  };
  const Tensor scales = for_each_block(passes::small_constant(rw, product->inputs[1]));
  const Tensor zero_points = for_each_block(
      difference ? passes::small_constant(rw, difference->inputs[1]) : Tensor::scalar(0.0F));
  if (!scales || !zero_points) return std::nullopt;
  return {{reshaped(*codes, *shape), scales, zero_points, block}};
}

}  // namespace

std::optional<BlockWeights> find_block_weights(const Rewriter& rw, ValueId value) {
  if (rw.module().dtype(value) != DType::kF32 || rw.module().rank(value) != 2) return std::nullopt;
  const Node* node = rw.producer(value);
  const bool transposed =
      node && node->op == Op::Transpose && ops::transpose_order(node->attributes, 2) == Dims{1, 0};
  if (transposed) node = rw.producer(node->inputs[0]);
  std::optional<BlockWeights> found;
  if (node && node->op == Op::DequantizeLinear) found = behind_dequantize(rw, *node, transposed);
  if (node && node->op == Op::Reshape && transposed) found = behind_reshape(rw, *node);
  return found && found->can_be_packed() ? found : std::nullopt;
}

}  // namespace narrowcast::cpu
