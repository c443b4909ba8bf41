#pragma once

#include "ops/builder.h"

// The internal operator Rotate multiplies each run of "block" elements along the last axis by
// Sylvester's Hadamard matrix. That spreads an outlier over its block, so the row rounds better.
namespace narrowcast::ops {

/// A block is a power of two between these.
inline constexpr int64_t kShortestRotation = 8;
inline constexpr int64_t kLongestRotation = 128;

/// The last axis of `x` has `length` elements.
ValueId add_rotate(Builder& builder, ValueId x, int64_t length, int64_t block);
int64_t rotation_length(const ir::Node& rotate);
int64_t rotation_block(const ir::Node& rotate);

/// That matrix, in fp32. Its entries are 1 and -1, its square is `size` times the identity, and it
/// is the Kronecker product of any two whose sizes multiply to its own.
Tensor hadamard_matrix(int64_t size);

/// `x`, rotated in FP64.
Tensor rotated(const Tensor& x, int64_t block);

}  // namespace narrowcast::ops
