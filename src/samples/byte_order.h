#pragma once

#include <algorithm>

#include "narrowcast/tensor.h"

namespace narrowcast {

/// Turns each element of a contiguous tensor from big-endian to little-endian, in place.
inline void swap_byte_order(const Tensor& tensor) {
  const int64_t element = size_of(tensor.dtype());
  if (element == 1) return;
  std::byte* const end = tensor.mutable_data() + tensor.bytes();
  for (std::byte* at = tensor.mutable_data(); at != end; at += element) {
    std::reverse(at, at + element);
  }
}

}  // namespace narrowcast
