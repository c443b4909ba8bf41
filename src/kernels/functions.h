#pragma once

#include <cstdint>

namespace narrowcast::kernels {

/// The fp32 functions that have vector kernels.
enum class Unary : uint8_t {
  kIdentity,
  kAbs,
  kCeil,
  kErf,
  kExp,
  kFloor,
  kGeluErf,
  kGeluTanh,
  kHardSwish,
  kLog,
  kNegate,
  kReciprocal,
  kRound,
  kSigmoid,
  kSilu,
  kSqrt,
  kTanh,
};

enum class Binary : uint8_t { kAdd, kSubtract, kMultiply, kDivide, kMaximum, kMinimum };

}  // namespace narrowcast::kernels
