#pragma once

#include <span>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// One operation on the attention scores, between the QK product and the product with V.
struct ScoreStep {
  enum class Kind : uint8_t {
    /// Multiplies by the operand's one element.
    kScale,
    /// Only kScale may come before it.
    kTanh,
    kAdd,
    /// Puts `filler` where the operand is false, or where it is true.
    kFillUnless,
    kFillIf,
    kSoftmax,
    /// Straight after kSoftmax, puts `filler` in place of NaN.
    kFillNaN,
  };

  Kind kind = Kind::kSoftmax;
  float filler = 0;
  /// Broadcasts against the scores. After kSoftmax it must not lengthen their rows.
  const Tensor* operand = nullptr;
};

/// For a token or two, as in decoding, packing the keys and values would cost more than it saves.
/// So many queries are multiplied in fp32.
inline constexpr int64_t kMostUnpackedRows = 3;

/// The shape of the scores after `product` is broadcast with each operand of `steps`.
Shape scores_shape(Shape product, std::span<const ScoreStep> steps);

/// steps(queries * keys) * values, a few rows at a time, so that the scores never leave the
/// cache. `keys` is already transposed, and the leading axes broadcast. The result is laid out like
/// the queries, which makes merging the heads afterwards free. `arithmetic` is fp32, or int16 if
/// the operands of both products may be rounded to that.
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 std::span<const ScoreStep> steps, DType arithmetic, ThreadPool& pool);

}  // namespace narrowcast::kernels
