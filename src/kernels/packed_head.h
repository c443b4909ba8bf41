#pragma once

#include "kernels/matrices.h"

namespace narrowcast::kernels {

/// The keys and values of one head of attention, packed for its two products, in fp32 or in int16.
///
/// In int16 each token's key and value have scales of their own, so no token depends on one that is
/// masked. A value's scale is applied to its weight, before the weights are rounded.
class PackedHead {
 public:
  /// It holds nothing yet. `keys` are transposed, and both must outlive it. To be rounded, each
  /// token's elements must lie side by side.
  PackedHead(const Matrices& keys, const Matrices& values, bool rounds);

  int64_t bytes() const { return bytes_; }
  /// One of the matrices, in `storage`, which has room for bytes().
  PackedHead pack(int64_t matrix, std::byte* storage) const;

  const Panels& keys() const { return keys_; }
  /// Null in fp32.
  const float* key_scales() const { return key_scales_; }
  bool is_finite() const;

  /// Multiplies `weights` by the values. If their rows are short, only the first values are used.
  void sum_values(const Patches& weights, float* result, int64_t stride) const;

 private:
  void round_and_pack(int64_t matrix, std::byte* storage);

  const Matrices& all_keys_;
  const Matrices& all_values_;
  Panels keys_;
  Panels values_;
  const float* key_scales_ = nullptr;
  const float* value_scales_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace narrowcast::kernels
