#include "tensor/paging.h"

#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "base/errors.h"
#include "base/forks.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

// Below this, the system calls cost more than the memory is worth.
constexpr int64_t kLargeBytes = 128 << 10;

// Releasing any other pages would erase them.
class Mappings {
 public:
  void add(const std::shared_ptr<void>& owner) {
    const std::scoped_lock lock(fork_safe_mutex());
    if (owners_.size() >= size_to_sweep_at_) {
      std::erase_if(owners_, [](const auto& entry) { return entry.second.expired(); });
      size_to_sweep_at_ = 2 * owners_.size();
    }
    owners_[owner.get()] = owner;
  }

  bool holds(const Tensor& tensor) const {
    const std::scoped_lock lock(fork_safe_mutex());
    const auto found = owners_.find(tensor.storage());
    return found != owners_.end() && !found->second.expired();
  }

 private:
  std::map<const void*, std::weak_ptr<void>> owners_;
  size_t size_to_sweep_at_ = 0;
};

Mappings& mappings() {
  static Mappings all;
  return all;
}

void release_range(void* start, size_t bytes) {
  const size_t into_page = reinterpret_cast<uintptr_t>(start) % getpagesize();
  madvise(static_cast<std::byte*>(start) - into_page, into_page + bytes, MADV_DONTNEED);
}

}  // namespace

void allow_release(const MappedFile& file) { mappings().add(file.owner); }

void release_pages(const Tensor& tensor) {
  if (!tensor || tensor.bytes() < kLargeBytes || !mappings().holds(tensor)) return;
  std::byte* first = tensor.mutable_data();
  std::byte* last = first;
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    (reach < 0 ? first : last) += reach * size_of(tensor.dtype());
  }
  release_range(first, last + 1 - first);
}

void release_file_pages(const MappedFile& file) {
  if (file.owner) release_range(file.owner.get(), file.bytes.size());
}

Tensor own_pages(const Tensor& tensor) {
  constexpr int64_t kPiece = 4 << 20;
  const int64_t bytes = tensor.bytes();
  if (bytes < kLargeBytes) return tensor.clone();
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) fail("there is not enough memory for a tensor of {} bytes", bytes);
  Tensor copy = Tensor::borrow(tensor.dtype(), tensor.shape(), pages,
                               {pages, [bytes](void* start) { munmap(start, bytes); }});
  madvise(pages, bytes, MADV_HUGEPAGE);
  for (int64_t done = 0; done < bytes; done += kPiece) {
    const int64_t count = std::min(kPiece, bytes - done);
    madvise(copy.mutable_data() + done, count,
            MADV_POPULATE_WRITE);  // One call, not a fault a page.
    std::memcpy(copy.mutable_data() + done, tensor.data() + done, count);
    const int64_t size = size_of(tensor.dtype());
    release_pages(tensor.view({count / size}, {1}, done / size));
  }
  return copy;
}

Tensor paged_out(const Tensor& tensor, int64_t least_bytes) {
  if (tensor.bytes() < least_bytes) return tensor;
  const Tensor dense = dense_in_order(tensor, memory_order(tensor));
  try {
    PendingFile file = temporary_file();
    file.append({dense.data<char>(), static_cast<size_t>(dense.bytes())});
    const MappedFile mapped = file.map();
    allow_release(mapped);
    return Tensor::borrow(dense.dtype(), {dense.size()}, mapped.bytes.data(), mapped.owner)
        .view(dense.shape(), dense.strides());
  } catch (const Error&) {
    return tensor;
  }
}

}  // namespace narrowcast
