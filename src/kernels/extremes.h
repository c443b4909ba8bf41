#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>

namespace narrowcast::kernels {

/// The range of some floats and zero, as the largest of their bits, read signed and unsigned. That
/// takes two instructions, and unlike comparisons of floats it cannot lose a NaN.
struct Extremes {
  int32_t as_signed = 0;
  uint32_t as_unsigned = 0;

  /// One of the two is NaN if any of the floats was.
  float low() const { return std::min(std::bit_cast<float>(as_unsigned), 0.0F); }
  float high() const { return std::bit_cast<float>(as_signed); }

  /// Several threads may call it at once.
  void include(const Extremes& other) {
    raise(as_signed, other.as_signed);
    raise(as_unsigned, other.as_unsigned);
  }

 private:
  template <class Bits>
  static void raise(Bits& kept, Bits value) {
    const std::atomic_ref shared(kept);
    Bits seen = shared.load(std::memory_order_relaxed);
    while (seen < value && !shared.compare_exchange_weak(seen, value, std::memory_order_relaxed)) {
    }
  }
};

}  // namespace narrowcast::kernels
