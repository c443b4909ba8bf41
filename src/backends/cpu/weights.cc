#include "backends/cpu/weights.h"

#include "passes/matching.h"
#include "passes/quantized_weights.h"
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

// `offsets` has the shape of `codes`.
Tensor less_offsets(const Tensor& codes, const Tensor& offsets) {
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
  const Node* scaling = rw.producer(value, Op::Mul);
  if (const Node* cast = rw.producer(scaling ? scaling->inputs[0] : value, Op::Cast)) {
    const Tensor* stored = module.constant(cast->inputs[0]);
    if (!stored || !is_half(stored->dtype()) || module.shape(value) != stored->shape())
      return std::nullopt;
    if (!scaling) return {{*stored}};
    const Tensor scales = passes::small_constant(rw, scaling->inputs[1]);
    return scales ? std::optional(Weights{*stored, scales}) : std::nullopt;
  }
  const auto found = passes::find_quantized_weights(rw, value);
  if (!found || found->has_blocks() || !is_byte(found->codes.dtype())) return std::nullopt;
  Tensor codes = found->codes;
  if (found->zero_points || codes.dtype() != DType::kI8) {
    const Tensor zeros = found->zero_points ? found->zero_points : Tensor::scalar(int16_t{0});
    codes = less_offsets(codes, broadcast_to(zeros.contiguous(DType::kI16), codes.shape()));
  }
  return codes ? std::optional(Weights{codes, found->scales}) : std::nullopt;
}

std::optional<Weights> find_int16_weights(const Rewriter& rw, ValueId value) {
  const auto found = passes::find_quantized_weights(rw, value);
  if (!found || found->has_blocks()) return std::nullopt;
  if (found->codes.dtype() == DType::kI16 && !found->zero_points)
    return {{found->codes, found->scales}};
  const std::optional<Weights> bytes = find_weights(rw, value);
  if (!bytes) return std::nullopt;
  return {{bytes->stored.contiguous(DType::kI16), bytes->scales}};
}

std::optional<kernels::BlockWeights> find_block_weights(const Rewriter& rw, ValueId value) {
  const auto found = passes::find_quantized_weights(rw, value);
  if (!found || !found->has_blocks() || found->axis != 0 || found->codes.rank() != 2 ||
      found->scales.rank() != 2 || rw.module().dtype(value) != DType::kF32) {
    return std::nullopt;
  }
  passes::QuantizedWeights columns = found->transposed({1, 0});
  const Shape whole{columns.codes.shape()[0], columns.scales.shape()[1] * columns.encoding.block};
  if (whole[1] > columns.codes.shape()[1] && whole[1] <= 2 * columns.codes.shape()[1])
    columns.codes = passes::zero_padded(columns.codes, whole);
  const Tensor zeros = columns.zero_points ? columns.zero_points : Tensor::scalar(0.0F);
  const kernels::BlockWeights blocks{columns.codes, columns.scales,
                                     broadcast_to(zeros, columns.scales.shape()),
                                     columns.encoding.block};
  return blocks.can_be_packed() ? std::optional(blocks) : std::nullopt;
}

Tensor centred_codes(const Tensor& codes, const Tensor* zero_point, int64_t axis) {
  if (!is_byte(codes.dtype())) return {};
  const Tensor zeros =
      zero_point ? zero_point->contiguous(DType::kI16) : Tensor::scalar(int16_t{0});
  const Tensor offsets = spread(zeros, codes.shape(), axis);
  if (!offsets) return {};
  if (codes.dtype() == DType::kI8 && zeros == Tensor::zeros(DType::kI16, zeros.shape()))
    return codes;
  return less_offsets(codes, offsets);
}

}  // namespace narrowcast::cpu
