#include "quantize/weight_rounding.h"

#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "formats/codec.h"
#include "passes/quantized_weights.h"
#include "quantize/cholesky.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::quantize {
namespace {

void find_scales(const Tensor& rows, const Codec& codec, std::span<const float> least,
                 const Tensor& scales, ThreadPool& pool) {
  const int64_t blocks = scales.shape()[1];
  const int64_t block = rows.shape()[1] / blocks;
  pool.run_ranges(
      scales.size(), 4096 / block, static_cast<double>(block), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const float scale =
              codec.scale_for({rows.data<float>() + (i * block), static_cast<size_t>(block)});
          scales.mutable_data<float>()[i] =
              least.empty() ? scale : std::max(scale, least[i / blocks]);
        }
      });
}

// The Gram matrix's lower triangle with its inputs in `order`.
Tensor reordered_gram(const RoundingAids& aids, const std::vector<int64_t>& order,
                      ThreadPool& pool) {
  const int64_t depth = std::ssize(order);
  const auto* gram = aids.gram.data<double>();
  const double trust = trust_in_correlations(aids.rows, depth);
  double damping = 1e-30;
  for (int64_t i = 0; i < depth; ++i)
    damping += 1e-4 * gram[i * (depth + 1)] / static_cast<double>(depth);
  Tensor result = Tensor::empty(DType::kF64, {depth, depth});
  pool.run(depth, depth, [&](int64_t i, int) {
    const double* row = gram + (order[i] * depth);
    double* entries = result.mutable_data<double>() + (i * depth);
    for (int64_t j = 0; j < i; ++j) entries[j] = trust * row[order[j]];
    entries[i] = row[order[i]] + damping;
  });
  return result;
}

// How the inputs' errors make up for each other, which is the same for all channels.
struct Feedback {
  // From the input that matters least to the most.
  std::vector<int64_t> order;
  Tensor factor;
};

Feedback find_feedback(const RoundingAids& aids, ThreadPool& pool) {
  const int64_t depth = aids.gram.shape()[0];
  std::vector<int64_t> order(depth);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](int64_t i) { return aids.gram.data<double>()[i * (depth + 1)]; });
  return {order, cholesky(reordered_gram(aids, order, pool), pool)};
}

// The weights in units of their scales, rounded from the input that matters most to the least.
Tensor round_with_feedback(const Tensor& rows, const Tensor& scales, const Codec& codec,
                           const Feedback& feedback, ThreadPool& pool) {
  constexpr int64_t kBatch = 48;
  const int64_t channels = rows.shape()[0];
  const int64_t depth = rows.shape()[1];
  const int64_t block = depth / scales.shape()[1];
  const std::vector<int64_t>& order = feedback.order;
  const Tensor& factor = feedback.factor;
  const auto* lower = factor.data<double>();
  const Tensor units = Tensor::empty(DType::kF32, {depth, channels});
  const Tensor weights = permuted(rows, {1, 0}).contiguous();
  const Tensor steps = permuted(scales, {1, 0}).contiguous();
  const Tensor errors = Tensor::empty(DType::kF32, {depth, channels});
  for (int64_t end = depth; end > 0; end -= kBatch) {
    const int64_t first = std::max<int64_t>(end - kBatch, 0);
    const Tensor couplings = sliced(sliced(factor, 0, end, depth - end), 1, first, end - first);
    const Tensor owed = product(permuted(couplings, {1, 0}), sliced(errors, 0, end, depth - end),
                                pool, kernels::Precision::kSingle);
    pool.run_ranges(channels, 64, kBatch * kBatch / 4.0, [&](int64_t begin, int64_t stop) {
      for (int64_t k = end - 1; k >= first; --k) {
        const int64_t input = order[k];
        const double* debt = owed.data<double>() + ((k - first) * channels);
        float* error = errors.mutable_data<float>() + (k * channels);
        for (int64_t c = begin; c < stop; ++c) {
          const double weight = weights.data<float>()[(input * channels) + c];
          const double step = steps.data<float>()[(input / block * channels) + c];
          const double code = codec.round((weight + (debt[c] / lower[k * (depth + 1)])) / step);
          units.mutable_data<float>()[(input * channels) + c] = static_cast<float>(code);
          error[c] = static_cast<float>(weight - (code * step));
        }
        for (int64_t j = first; j < k; ++j) {
          const double coupling = lower[(k * depth) + j];
          double* later = owed.mutable_data<double>() + ((j - first) * channels);
          for (int64_t c = begin; c < stop; ++c) later[c] += coupling * error[c];
        }
      }
    });
  }
  return permuted(units, {1, 0}).contiguous();
}

Tensor round_to_nearest(const Tensor& rows, const Tensor& scales, const Codec& codec,
                        ThreadPool& pool) {
  Tensor units = Tensor::empty(DType::kF32, rows.shape());
  const int64_t block = rows.size() / scales.size();
  pool.run(scales.size(), block, [&](int64_t index, int) {
    const float scale = scales.data<float>()[index];
    for (int64_t i = index * block; i < (index + 1) * block; ++i) {
      units.mutable_data<float>()[i] =
          static_cast<float>(codec.round(rows.data<float>()[i] / scale));
    }
  });
  return units;
}

// Zeros fill the last block. They change no scale, and no input of theirs is ever other than zero.
RoundedWeights round_with_short_block(const Tensor& weights, const Encoding& encoding,
                                      RoundingAids aids, ThreadPool& pool) {
  const int64_t depth = weights.shape()[1];
  const int64_t whole = round_up(depth, encoding.block);
  if (aids.gram) aids.gram = passes::zero_padded(aids.gram, {whole, whole});
  const RoundedWeights rounded = round_weights(
      passes::zero_padded(weights, {weights.shape()[0], whole}), encoding, aids, pool);
  return {sliced(rounded.codes, 1, 0, depth).contiguous(), rounded.scales};
}

}  // namespace

RoundedWeights round_weights(const Tensor& weights, const Encoding& encoding,
                             const RoundingAids& aids, ThreadPool& pool) {
  if (encoding.block > 0 && weights.shape()[1] % encoding.block != 0)
    return round_with_short_block(weights, encoding, aids, pool);
  // The work takes six times the memory of its weights, so it is done in bands of channels.
  constexpr int64_t kBandWeights = 1 << 22;
  const int64_t channels = weights.shape()[0];
  const int64_t depth = weights.shape()[1];
  const int64_t band = divide_up(kBandWeights, depth);
  const Codec codec(encoding);
  const Feedback feedback = aids.gram ? find_feedback(aids, pool) : Feedback{};
  RoundedWeights rounded{
      Tensor::empty(encoding.dtype, weights.shape()),
      Tensor::empty(DType::kF32, {channels, encoding.block > 0 ? depth / encoding.block : 1})};
  for (int64_t first = 0; first < channels; first += band) {
    const int64_t count = std::min(band, channels - first);
    const Tensor rows = sliced(weights, 0, first, count).contiguous(DType::kF32);
    const Tensor scales = sliced(rounded.scales, 0, first, count);
    find_scales(rows, codec, aids.least_scales.subspan(aids.least_scales.empty() ? 0 : first),
                scales, pool);
    if (aids.scale_type != DType::kF32)
      copy(scales.contiguous(aids.scale_type).contiguous(DType::kF32), scales);
    const Tensor units = aids.gram ? round_with_feedback(rows, scales, codec, feedback, pool)
                                   : round_to_nearest(rows, scales, codec, pool);
    for (float& code : std::span(units.mutable_data<float>(), units.size())) {
      code += static_cast<float>(codec.zero_point());
    }
    copy(units.contiguous(encoding.dtype), sliced(rounded.codes, 0, first, count));
  }
  return rounded;
}

Tensor values_of(const RoundedWeights& rounded, const Encoding& encoding) {
  Tensor values = rounded.codes.contiguous(DType::kF32);
  const int64_t block = values.size() / rounded.scales.size();
  const auto zero_point = static_cast<float>(Codec(encoding).zero_point());
  auto* value = values.mutable_data<float>();
  for (const float scale : std::span(rounded.scales.data<float>(), rounded.scales.size())) {
    for (int64_t i = 0; i < block; ++i, ++value) {
      *value = (*value - zero_point) * scale;
    }
  }
  return values;
}

}  // namespace narrowcast::quantize
