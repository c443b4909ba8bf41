#include "tensor/sequences.h"

#include <algorithm>
#include <atomic>

#include "base/errors.h"

namespace narrowcast {
namespace {

// The storage of a sequence, which is a run of its slots. Each slot is written once, by whoever
// first claims it, so no sequence ever changes.
struct ItemList {
  std::vector<Tensor> slots;
  // The slots that have been claimed.
  std::atomic<int64_t> begin;
  std::atomic<int64_t> end;
};

Tensor sequence_in(DType dtype, std::vector<Tensor> slots, int64_t first, int64_t count) {
  const auto list = std::make_shared<ItemList>(std::move(slots), first, first + count);
  return Tensor::borrow(dtype, {count}, list->slots.data() + first, list);
}

// `count` items, from `offset` after the start of `sequence`.
Tensor run_of(const Tensor& sequence, int64_t offset, int64_t count) {
  // A view's offset is in elements of the items' type.
  const int64_t step = int64_t{sizeof(Tensor)} / size_of(sequence.dtype());
  return sequence.view({count}, {1}, offset * step);
}

void check_item(DType element, const Tensor& item) {
  if (item.dtype() != element) {
    fail("a sequence of {} cannot hold {}", name_of(element), name_of(item.dtype()));
  }
}

}  // namespace

Tensor Tensor::sequence(DType element, std::vector<Tensor> items) {
  if (element == DType::kNone || is_container(element)) {
    fail("a sequence holds tensors, and cannot be of {}", name_of(element));
  }
  for (const Tensor& item : items) check_item(element, item);
  const int64_t count = std::ssize(items);
  return sequence_in(sequence_of(element), std::move(items), 0, count);
}

std::span<const Tensor> Tensor::items() const {
  if (!is_sequence(dtype_)) fail("expected a sequence, but got {}", name_of(dtype_));
  return {data<Tensor>(), static_cast<size_t>(size_)};
}

Tensor with_item(const Tensor& sequence, int64_t position, const Tensor& item) {
  const std::span<const Tensor> items = sequence.items();
  check_item(element_of(sequence.dtype()), item);
  const int64_t count = std::ssize(items);
  auto& list = *static_cast<ItemList*>(const_cast<void*>(sequence.storage()));
  int64_t begin = items.data() - list.slots.data();
  int64_t end = begin + count;
  if (position == count && end < std::ssize(list.slots) &&
      list.end.compare_exchange_strong(end, end + 1)) {
    list.slots[end] = item;
    return run_of(sequence, 0, count + 1);
  }
  if (position == 0 && begin > 0 && list.begin.compare_exchange_strong(begin, begin - 1)) {
    list.slots[begin - 1] = item;
    return run_of(sequence, -1, count + 1);
  }
  const int64_t room = position == 0 || position == count ? count / 2 : 0;
  std::vector<Tensor> slots(count + 1 + (2 * room));
  const auto place = std::copy_n(items.begin(), position, slots.begin() + room);
  *place = item;
  std::copy(items.begin() + position, items.end(), place + 1);
  return sequence_in(sequence.dtype(), std::move(slots), room, count + 1);
}

Tensor without_item(const Tensor& sequence, int64_t position) {
  const int64_t count = sequence.size() - 1;
  if (position == count) return run_of(sequence, 0, count);
  if (position == 0) return run_of(sequence, 1, count);
  std::vector<Tensor> items(sequence.items().begin(), sequence.items().end());
  items.erase(items.begin() + position);
  return sequence_in(sequence.dtype(), std::move(items), 0, count);
}

}  // namespace narrowcast
