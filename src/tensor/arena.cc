#include "tensor/arena.h"

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <utility>

#include "base/arithmetic.h"
#include "base/errors.h"

namespace narrowcast {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = 2 << 20;
// Bounds the search for a free buffer where a Loop keeps thousands of results alive.
constexpr size_t kMostBuffersOfOneSize = 256;
// malloc recycles smaller blocks itself.
constexpr int kSmallestLentPower = 17;

thread_local Arena* current = nullptr;
thread_local WeightSlabs* current_slabs = nullptr;

int power_for(int64_t bytes) { return std::bit_width<uint64_t>(std::max(bytes, kCacheLine) - 1); }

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

Arena::Scope::Scope(Arena* arena) : outer_(std::exchange(current, arena)) {}

Arena::Scope::~Scope() { current = outer_; }

std::shared_ptr<void> Arena::allocate(int64_t bytes) {
  if (current == nullptr) return allocate_on_heap(bytes);
  const int power = power_for(bytes);
  auto& buffers = current->buffers_[power];
  for (Buffer& buffer : buffers) {
    if (buffer.storage.use_count() != 1) continue;
    std::atomic_thread_fence(std::memory_order_acquire);  // Another thread may have dropped it.
    buffer.last_run = current->run_;
    return buffer.storage;
  }
  if (buffers.size() == kMostBuffersOfOneSize) buffers.clear();
  return buffers.emplace_back(Buffer{allocate_on_heap(int64_t{1} << power), current->run_}).storage;
}

bool Arena::holds_alone(const Tensor& tensor) const {
  return std::ranges::any_of(buffers_[power_for(tensor.bytes())], [&](const Buffer& buffer) {
    return buffer.storage.get() == tensor.storage() && buffer.storage.use_count() == 2;
  });
}

bool Arena::is_only_view(const Tensor& tensor) { return current && current->holds_alone(tensor); }

bool Arena::may_lend(const Tensor& result) const {
  if (!result || is_sequence(result.dtype())) return false;
  return power_for(result.bytes()) >= kSmallestLentPower && result.is_contiguous() &&
         holds_alone(result);
}

void Arena::end_run() {
  // A cache goes out of one run and into the next, and is dropped after that.
  constexpr int64_t kLongestLoan = 3;
  ++run_;
  for (auto& buffers : std::span(buffers_).subspan(kSmallestLentPower)) {
    std::erase_if(buffers, [this](const Buffer& buffer) {
      return buffer.storage.use_count() > 1 && run_ - buffer.last_run > kLongestLoan;
    });
  }
}

int64_t Arena::reserved_bytes() const {
  size_t total = 0;
  for (size_t power = 0; power < buffers_.size(); ++power) total += buffers_[power].size() << power;
  return static_cast<int64_t>(total);
}

WeightSlabs::WeightSlabs() : outer_(std::exchange(current_slabs, this)) {}

WeightSlabs::~WeightSlabs() { current_slabs = outer_; }

Tensor WeightSlabs::empty(const Shape& shape) {
  constexpr int64_t kSlabBytes = 32 * kHugePage;
  const int64_t bytes = round_up(shape.elements(), kCacheLine);
  WeightSlabs* slabs = current_slabs;
  // A small model should not pay for a huge page.
  if (!slabs || bytes > kSlabBytes / 4 || (slabs->total_ += bytes) < kHugePage / 2) {
    return Tensor::empty(DType::kU8, shape);
  }
  if (!slabs->slab_ || slabs->used_ + bytes > kSlabBytes) {
    malloc_trim(0);  // A slab reuses nothing that the heap has freed.
    slabs->slab_ = allocate_on_heap(kSlabBytes);
    slabs->used_ = 0;
  }
  const int64_t offset = std::exchange(slabs->used_, slabs->used_ + bytes);
  return Tensor::borrow(DType::kU8, shape, static_cast<std::byte*>(slabs->slab_.get()) + offset,
                        slabs->slab_);
}

}  // namespace narrowcast
