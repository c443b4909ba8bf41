#pragma once

#include <vector>

#include "narrowcast/tensor.h"

namespace narrowcast::language {

/// The cache lines of the plans and small constants that a stage reads. The weights push them out
/// of every cache between two tokens, and fetching them all at once is far quicker than missing
/// them one after another.
class Footprint {
 public:
  void add(const void* data, size_t bytes) {
    constexpr size_t kLine = 64;
    constexpr size_t kMostBytes = 64
                                  << 10;  // Longer runs are fetched well enough as they are read.
    if (bytes == 0 || bytes > kMostBytes) return;
    const size_t skipped = reinterpret_cast<uintptr_t>(data) % kLine;
    for (size_t at = 0; at < skipped + bytes; at += kLine)
      lines_.push_back(static_cast<const std::byte*>(data) + (at > 0 ? at - skipped : 0));
  }
  template <class T>
  void add(const std::vector<T>& items) {
    add(items.data(), items.size() * sizeof(T));
  }
  void add(const Tensor& constant) {
    if (constant && constant.is_contiguous()) add(constant.data(), constant.bytes());
  }

  void fetch() const {
    for (const std::byte* line : lines_) __builtin_prefetch(line);
  }

 private:
  std::vector<const std::byte*> lines_;
};

}  // namespace narrowcast::language
