#include "passes/lift_rotation.h"

#include <bit>

#include "ops/rotation.h"
#include "tensor/views.h"

namespace narrowcast::passes {
namespace {

bool is_hadamard(const Tensor* constant, const Shape& shape) {
  return constant && constant->shape() == shape &&
         reshaped(*constant, {shape[0], shape[0]}) == ops::hadamard_matrix(shape[0]);
}

// Of a Hadamard matrix that Rotate takes, or else zero.
int64_t hadamard_size(const Rewriter& rw, ValueId matrix) {
  const Module& module = rw.module();
  const Shape shape = module.shape(matrix).value_or(Shape{});
  const int64_t size = shape.size() == 2 && shape[0] == shape[1] ? shape[0] : 0;
  if (size < ops::kShortestRotation || size > ops::kLongestRotation ||
      !std::has_single_bit(static_cast<uint64_t>(size))) {
    return 0;
  }
  if (is_hadamard(module.constant(matrix), shape)) return size;
  const Node* reshape = rw.producer(matrix, Op::Reshape);
  const Node* product = reshape ? rw.producer(reshape->inputs[0], Op::Mul) : nullptr;
  const int64_t outer = ops::kShortestRotation;
  const int64_t inner = size / outer;
  const bool is_kronecker =
      product && is_hadamard(module.constant(product->inputs[0]), {outer, 1, outer, 1}) &&
      is_hadamard(module.constant(product->inputs[1]), {inner, 1, inner});
  return is_kronecker ? size : 0;
}

}  // namespace

ValueId lift_rotation(Rewriter& rw, const Node& reshape) {
  const Module& module = rw.module();
  const Node* product = rw.producer(reshape.inputs[0], Op::MatMul);
  const Node* split = product ? rw.producer(product->inputs[0], Op::Reshape) : nullptr;
  const int64_t block = split ? hadamard_size(rw, product->inputs[1]) : 0;
  if (block == 0) return kAbsent;
  const auto sizes_of = [&](const Node& node) {
    const Tensor* sizes = module.constant(node.inputs[1]);
    return sizes && !node.attributes.flag("allowzero") ? sizes->to_vector<int64_t>() : ir::Ints{};
  };
  const ir::Ints whole = sizes_of(reshape);
  const int64_t rank = std::ssize(whole);
  if (rank == 0 || module.rank(split->inputs[0]) != rank || whole.back() <= 0 ||
      whole.back() % block != 0 || std::ranges::count(whole, 0) != rank - 1) {
    return kAbsent;
  }
  ir::Ints in_blocks(rank - 1, 0);
  in_blocks.insert(in_blocks.end(), {whole.back() / block, block});
  if (sizes_of(*split) != in_blocks) return kAbsent;
  return ops::add_rotate(rw, split->inputs[0], whole.back(), block);
}

}  // namespace narrowcast::passes
