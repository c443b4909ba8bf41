#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "narrowcast/tensor.h"

namespace narrowcast {

/// Recycles tensor storage. A buffer is free again once no tensor refers to it, so a run that
/// drops each value after its last use allocates nothing the second time, whatever its views and
/// branches do. One thread uses an arena at a time.
class Arena {
 public:
  /// While one lives, the tensors that this thread creates come from `arena`, or with none from
  /// the heap.
  class Scope {
   public:
    explicit Scope(Arena* arena);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Arena* outer_;
  };

  /// Cache-line aligned storage from this thread's arena, or from the heap if it has none.
  static std::shared_ptr<void> allocate(int64_t bytes);

  /// True if `tensor` fills most of a buffer of this thread's arena, and alone refers to it.
  static bool is_only_view(const Tensor& tensor);

  /// True if `result` can go to the caller as it is: it is large and row-major, fills most of one
  /// of these buffers, and alone refers to it. The buffer is used again once the caller drops it,
  /// which spares a copy and the page faults of new memory.
  bool lend(const Tensor& result);
  /// Gives up the buffers that callers have kept for several runs.
  void end_run();

  /// The size of all buffers, in use or not.
  int64_t reserved_bytes() const;

 private:
  struct Buffer {
    std::shared_ptr<void> storage;
    int64_t last_run = 0;
    /// Where the result ends that it was last lent for.
    const std::byte* lent_end = nullptr;
  };

  /// Null unless `tensor` fills most of it, and alone refers to it.
  Buffer* buffer_of(const Tensor& tensor);

  // Buffers of 2^n bytes. Pages that a tensor never touches cost no memory.
  std::array<std::vector<Buffer>, 64> buffers_;
  int64_t run_ = 0;
};

/// While one lives, the weights that this thread packs lie one after another on huge pages, which
/// most are too small to get alone. A run then reads them as one stream.
class WeightSlabs {
 public:
  WeightSlabs();
  WeightSlabs(const WeightSlabs&) = delete;
  WeightSlabs& operator=(const WeightSlabs&) = delete;
  ~WeightSlabs();

  /// Bytes from this thread's slabs, or an ordinary tensor if it has none.
  static Tensor empty(const Shape& shape);

 private:
  WeightSlabs* outer_;
  std::shared_ptr<void> slab_;
  int64_t used_ = 0;
  int64_t total_ = 0;
};

}  // namespace narrowcast
