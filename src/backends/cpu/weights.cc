#include "backends/cpu/weights.h"

#include "ops/movement.h"
#include "passes/matching.h"
#include "tensor/paging.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

// A scalar, or a vector along `axis`, as a view of `shape`. Absent if it is neither.
Tensor spread(const Tensor& parameter, const Shape& shape, int64_t axis) {
  Dims strides = Dims::filled(shape.size(), 0);
  if (parameter.size() != 1) {
    if (axis < 0) axis += shape.size();
    if (axis < 0 || axis >= shape.size() || parameter.shape() != Shape{shape[axis]}) return {};
    strides[axis] = parameter.strides()[0];
  }
  return parameter.view(shape, strides);
}

std::optional<Weights> behind_dequantize(const Module& module, const Node& node) {
  const Tensor* codes = module.constant(node.inputs[0]);
  const Tensor* scales = module.constant(node.inputs[1]);
  const Tensor* zero_point = module.constant(node.input(2));
  if (!codes || !scales || (node.input(2) != kAbsent && !zero_point)) return std::nullopt;
  if (node.attributes.integer("block_size", 0) != 0) return std::nullopt;
  const int64_t axis = node.attributes.integer("axis", 1);
  const Weights weights{centred_codes(*codes, zero_point, axis),
                        spread(*scales, codes->shape(), axis)};
  return weights.stored && weights.scales ? std::optional(weights) : std::nullopt;
}

std::optional<Weights> behind_cast(const Module& module, const Node& node) {
  const Tensor* stored = module.constant(node.inputs[0]);
  if (stored && (is_half(stored->dtype()) || stored->dtype() == DType::kI8)) return {{*stored}};
  return std::nullopt;
}

std::optional<Weights> behind_scaling(const Rewriter& rw, const Node& node) {
  const Node* cast = rw.producer(node.inputs[0], Op::Cast);
  std::optional<Weights> weights = cast ? behind_cast(rw.module(), *cast) : std::nullopt;
  const Tensor scales = weights ? passes::small_constant(rw, node.inputs[1]) : Tensor{};
  if (!weights || !scales || rw.module().shape(node.output()) != weights->stored.shape()) {
    return std::nullopt;
  }
  weights->scales = scales;
  return weights;
}

// One direction's share of a recurrent layer's weights.
std::optional<Weights> behind_selection(const Rewriter& rw, const Node& node) {
  const Tensor* index = rw.module().constant(node.inputs[1]);
  if (!index || index->rank() != 0 || node.attributes.integer("axis", 0) != 0) return std::nullopt;
  const std::optional<Weights> all = find_weights(rw, node.inputs[0]);
  const auto place = scalar_of<int64_t>(*index);
  if (!all || place < 0 || place >= all->stored.shape()[0]) return std::nullopt;
  return {{selected(all->stored, 0, place),
           selected(broadcast_to(all->scales, all->stored.shape()), 0, place)}};
}

}  // namespace

std::optional<std::vector<float>> Weights::scales_along(int64_t axis) const {
  const Tensor all = broadcast_to(scales, stored.shape());
  for (int64_t other = 0; other < all.rank(); ++other) {
    if (other != axis && all.strides()[other] != 0 && all.shape()[other] > 1) return std::nullopt;
  }
  return all.view({all.shape()[axis]}, {all.strides()[axis]}).to_vector<float>();
}

std::optional<Weights> find_weights(const Rewriter& rw, ValueId value) {
  const Module& module = rw.module();
  if (module.dtype(value) != DType::kF32) return std::nullopt;
  if (const Tensor* constant = module.constant(value)) return {{*constant}};
  const Node* node = rw.producer(value);
  if (!node) return std::nullopt;
  if (node->op == Op::Cast) return behind_cast(module, *node);
  if (node->op == Op::Mul) return behind_scaling(rw, *node);
  if (node->op == Op::DequantizeLinear) return behind_dequantize(module, *node);
  if (node->op == Op::Gather) return behind_selection(rw, *node);
  if (node->op != Op::Transpose || rw.producer(node->inputs[0], Op::Transpose)) return std::nullopt;
  const std::optional<Weights> inner = find_weights(rw, node->inputs[0]);
  if (!inner) return std::nullopt;
  const Dims order = ops::transpose_order(node->attributes, inner->stored.rank());
  return {{permuted(inner->stored, order),
           permuted(broadcast_to(inner->scales, inner->stored.shape()), order)}};
}

Tensor centred_codes(const Tensor& codes, const Tensor* zero_point, int64_t axis) {
  if (!is_byte(codes.dtype())) return {};
  const Tensor zeros =
      zero_point ? zero_point->contiguous(DType::kI16) : Tensor::scalar(int16_t{0});
  const Tensor offsets = spread(zeros, codes.shape(), axis);
  if (!offsets) return {};
  if (codes.dtype() == DType::kI8 && zeros == Tensor::zeros(DType::kI16, zeros.shape()))
    return codes;
  const Dims order = memory_order(codes);
  const Tensor centred = empty_in_order(DType::kI8, codes.shape(), order);
  const Reader minuends(permuted(codes, order));
  const Reader subtrahends(permuted(offsets, order));
  constexpr int64_t kBlock = 4096;
  int16_t scratch[2][kBlock];
  int misfits = 0;
  for (int64_t first = 0; first < codes.size(); first += kBlock) {
    const int64_t count = std::min(kBlock, codes.size() - first);
    const int16_t* from = minuends.read(first, count, scratch[0]);
    const int16_t* less = subtrahends.read(first, count, scratch[1]);
    for (int8_t& code : std::span(centred.mutable_data<int8_t>() + first, count)) {
      const int difference = *from++ - *less++;
      code = static_cast<int8_t>(difference);
      misfits |= code ^ difference;
    }
  }
  release_pages(codes);
  return misfits == 0 ? centred : Tensor{};
}

}  // namespace narrowcast::cpu
