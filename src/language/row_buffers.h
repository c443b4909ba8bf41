#pragma once

#include "ir/module.h"

namespace narrowcast::language {

/// The most tokens that a decoder runs at once.
inline constexpr int64_t kMostRows = 128;

/// Gives each value of a token graph its place, once and for all: a tensor with a first axis of
/// kMostRows tokens. A buffer is used again only for rows of the same size, so threads that work on
/// different tokens never meet, whichever steps they are at.
class RowBuffers {
 public:
  /// `module` must outlive it.
  explicit RowBuffers(const ir::Module& module);

  /// Row-major.
  Tensor allocate(ir::ValueId value);
  /// Makes `value` a view of `source`, given as a view of that one's first row.
  void alias(ir::ValueId value, ir::ValueId source, const Tensor& first_row);
  /// A buffer that only the node at hand uses.
  Tensor borrow(DType dtype, const Shape& shape);
  /// Tells that `node` has been bound.
  void release(const ir::Node& node);

  /// A constant is repeated for each row.
  Tensor operator[](ir::ValueId value) const;

 private:
  struct Buffer {
    Tensor bytes;
    int readers = 0;
    bool is_borrowed = false;
  };

  const ir::Module& module_;
  std::vector<int> uses_;
  std::vector<Buffer> buffers_;
  /// By value.
  std::map<ir::ValueId, std::pair<Tensor, size_t>> places_;
  size_t last_taken_ = 0;
};

}  // namespace narrowcast::language
