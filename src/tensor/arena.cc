#include "tensor/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "base/errors.h"

namespace narrowcast {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = 2 << 20;
// Bounds the search for a free buffer where a Loop keeps thousands of results alive.
constexpr size_t kMostBuffersOfOneSize = 256;

thread_local Arena* current = nullptr;

// Aligned by hand: glibc's aligned_alloc cannot reuse a block of the same size that it has freed,
// so a process that reads sample after sample would keep growing.
std::shared_ptr<void> allocate_on_heap(int64_t bytes) {
  const int64_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  size_t space = bytes + alignment;
  void* storage = std::malloc(space);
  if (storage == nullptr) fail("there is not enough memory for a tensor of {} bytes", bytes);
  std::shared_ptr<void> owner(storage, std::free);
  std::align(alignment, bytes, storage, space);
  // Weights are read from end to end on every run, which is slow through small pages.
  if (bytes >= kHugePage) madvise(storage, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {std::move(owner), storage};
}

}  // namespace

Arena::Scope::Scope(Arena& arena) : outer_(std::exchange(current, &arena)) {}

Arena::Scope::~Scope() { current = outer_; }

std::shared_ptr<void> Arena::allocate(int64_t bytes) {
  if (current == nullptr) return allocate_on_heap(bytes);
  const uint64_t size = std::bit_ceil<uint64_t>(std::max(bytes, kCacheLine));
  auto& buffers = current->buffers_[std::countr_zero(size)];
  for (const auto& buffer : buffers) {
    if (buffer.use_count() == 1) return buffer;
  }
  if (buffers.size() == kMostBuffersOfOneSize) buffers.clear();
  return buffers.emplace_back(allocate_on_heap(static_cast<int64_t>(size)));
}

int64_t Arena::reserved_bytes() const {
  size_t total = 0;
  for (size_t power = 0; power < buffers_.size(); ++power) total += buffers_[power].size() << power;
  return static_cast<int64_t>(total);
}

}  // namespace narrowcast
