#include "tensor/arena.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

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
// so a process that reads sample after sample would keep growing. Only the part that is sure to be
// `used` gets huge pages.
std::shared_ptr<void> allocate_on_heap(int64_t bytes, int64_t used) {
  const int64_t alignment = used >= kHugePage ? kHugePage : kCacheLine;
  size_t space = bytes + alignment;
  void* storage = std::malloc(space);
  if (storage == nullptr) fail("there is not enough memory for a tensor of {} bytes", bytes);
  std::shared_ptr<void> owner(storage, std::free);
  std::align(alignment, bytes, storage, space);
  // Weights are read from end to end on every run, which is slow through small pages.
  if (used >= kHugePage) madvise(storage, used / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {std::move(owner), storage};
}

// Those that lie wholly between the two.
void free_pages(const std::byte* begin, std::byte* end) {
  const auto page = static_cast<uintptr_t>(getpagesize());
  end -= reinterpret_cast<uintptr_t>(end) % page;
  const size_t bytes = end > begin ? (end - begin) / page * page : 0;
  if (bytes > 0) madvise(end - bytes, bytes, MADV_DONTNEED);
}

}  // namespace

Arena::Scope::Scope(Arena* arena) : outer_(std::exchange(current, arena)) {}

Arena::Scope::~Scope() { current = outer_; }

std::shared_ptr<void> Arena::allocate(int64_t bytes) {
  if (current == nullptr) return allocate_on_heap(bytes, bytes);
  const int power = power_for(bytes);
  auto& buffers = current->buffers_[power];
  for (Buffer& buffer : buffers) {
    if (buffer.storage.use_count() != 1) continue;
    std::atomic_thread_fence(std::memory_order_acquire);  // Another thread may have dropped it.
    buffer.last_run = current->run_;
    buffer.lent_end = nullptr;
    return buffer.storage;
  }
  if (buffers.size() == kMostBuffersOfOneSize) buffers.clear();
  return buffers.emplace_back(Buffer{allocate_on_heap(int64_t{1} << power, bytes), current->run_})
      .storage;
}

Arena::Buffer* Arena::buffer_of(const Tensor& tensor) {
  for (Buffer& buffer : buffers_[power_for(tensor.bytes())]) {
    if (buffer.storage.get() == tensor.storage() && buffer.storage.use_count() == 2) return &buffer;
  }
  return nullptr;
}

bool Arena::is_only_view(const Tensor& tensor) { return current && current->buffer_of(tensor); }

bool Arena::lend(const Tensor& result) {
  if (!result || is_sequence(result.dtype()) || power_for(result.bytes()) < kSmallestLentPower)
    return false;
  Buffer* buffer = result.is_contiguous() ? buffer_of(result) : nullptr;
  if (buffer) buffer->lent_end = result.data() + result.bytes();
  return buffer != nullptr;
}

void Arena::end_run() {
  // A cache goes out of one run and into the next, and is dropped after that.
  constexpr int64_t kLongestLoan = 3;
  ++run_;
  for (size_t power = kSmallestLentPower; power < buffers_.size(); ++power) {
    std::erase_if(buffers_[power], [&](const Buffer& buffer) {
      if (buffer.storage.use_count() == 1 || run_ - buffer.last_run <= kLongestLoan) return false;
      if (buffer.lent_end)
        free_pages(buffer.lent_end,
                   static_cast<std::byte*>(buffer.storage.get()) + (size_t{1} << power));
      return true;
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
  if (slabs) slabs->total_ += bytes;
  if (!slabs || bytes > kSlabBytes / 4 || slabs->total_ < kHugePage / 2) {
    return Tensor::empty(DType::kU8, shape);
  }
  if (!slabs->slab_ || slabs->used_ + bytes > kSlabBytes) {
    malloc_trim(0);  // A slab reuses nothing that the heap has freed.
    slabs->slab_ = allocate_on_heap(kSlabBytes, kSlabBytes);
    slabs->used_ = 0;
  }
  const int64_t offset = std::exchange(slabs->used_, slabs->used_ + bytes);
  return Tensor::borrow(DType::kU8, shape, static_cast<std::byte*>(slabs->slab_.get()) + offset,
                        slabs->slab_);
}

}  // namespace narrowcast
