#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace narrowcast {

/// Recycles tensor storage. A buffer is free again once no tensor refers to it, so a run that
/// drops each value after its last use allocates nothing the second time, whatever its views and
/// branches do. One thread uses an arena at a time.
class Arena {
 public:
  /// While one lives, the tensors that this thread creates come from `arena`.
  class Scope {
   public:
    explicit Scope(Arena& arena);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Arena* outer_;
  };

  /// Cache-line aligned storage from this thread's arena, or from the heap if it has none.
  static std::shared_ptr<void> allocate(int64_t bytes);

  /// The size of all buffers, in use or not.
  int64_t reserved_bytes() const;

 private:
  // Buffers of 2^n bytes. Pages that a tensor never touches cost no memory.
  std::array<std::vector<std::shared_ptr<void>>, 64> buffers_;
};

}  // namespace narrowcast
