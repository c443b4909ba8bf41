#pragma once

#include <vector>

#include "base/files.h"
#include "narrowcast/tensor.h"

namespace narrowcast {

/// Samples of up to this size are not worth a temporary file.
inline constexpr int64_t kMostBytesInMemory = 2 << 20;

/// Lists of tensors kept in a temporary file, so that memory does not grow with their number.
/// Several threads may read it at once.
class TensorFile {
 public:
  TensorFile();

  size_t size() const { return entries_.size(); }
  void push_back(std::span<const Tensor> tensors);
  std::vector<Tensor> operator[](size_t index) const;

 private:
  struct Entry {
    int64_t offset = 0;
    std::vector<std::pair<DType, Shape>> types;
  };

  PendingFile file_;
  std::vector<Entry> entries_;
  int64_t bytes_ = 0;
};

}  // namespace narrowcast
