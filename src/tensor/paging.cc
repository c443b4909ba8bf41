#include "tensor/paging.h"

#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "base/forks.h"
#include "narrowcast/error.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

// Below this, the system calls cost more than the memory is worth.
constexpr int64_t kLargeBytes = 1 << 20;

// Releasing any other pages would erase them.
class Mappings {
 public:
  void add(const std::shared_ptr<void>& owner) {
    const std::scoped_lock lock(fork_safe_mutex());
    std::erase_if(owners_, [](const auto& entry) { return entry.second.expired(); });
    owners_[owner.get()] = owner;
  }

  bool holds(const Tensor& tensor) const {
    const std::scoped_lock lock(fork_safe_mutex());
    const auto found = owners_.find(tensor.storage());
    return found != owners_.end() && !found->second.expired();
  }

 private:
  std::map<const void*, std::weak_ptr<void>> owners_;
};

Mappings& mappings() {
  static Mappings all;
  return all;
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
  first -= reinterpret_cast<uintptr_t>(first) % getpagesize();
  madvise(first, last + 1 - first, MADV_DONTNEED);
}

Tensor paged_out(const Tensor& tensor) {
  if (tensor.bytes() < kLargeBytes) return tensor;
  const Tensor dense = dense_in_order(tensor, memory_order(tensor));
  std::error_code unusable;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(unusable);
  if (unusable) return tensor;
  try {
    PendingFile file(folder / "tensor");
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
