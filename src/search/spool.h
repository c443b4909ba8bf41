#pragma once

#include <cstdio>
#include <memory>
#include <vector>

#include "narrowcast/tensor.h"

namespace narrowcast::search {

/// Lists of tensors kept in a temporary file, so that memory does not grow with the samples.
class Spool {
 public:
  Spool();

  void push_back(const std::vector<Tensor>& tensors);
  std::vector<Tensor> operator[](size_t index) const;

 private:
  struct Entry {
    int64_t offset = 0;
    std::vector<std::pair<DType, Shape>> types;
  };

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::vector<Entry> entries_;
  int64_t size_ = 0;
};

}  // namespace narrowcast::search
