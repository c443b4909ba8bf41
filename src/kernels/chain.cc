#include "kernels/chain.h"

#include <forward_list>
#include <ranges>

#include "kernels/axes.h"
#include "kernels/chain_steps.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::kernels {
namespace {

// A slot's block. It is larger the fewer slots there are, which all stay in the first-level cache.
constexpr int64_t kLeastBlockBytes = 2048;
constexpr int64_t kMostBlockBytes = 8192;
constexpr int64_t kCachedBytes = 24 << 10;
// The rooms lie this much more than a block apart, and so do not all compete for a few sets.
constexpr int64_t kGap = 64;

// Whole rows of the last axis, or a part of one.
struct Block {
  int64_t rows;
  int64_t columns;

  int64_t size() const { return rows * columns; }
};

// Gives a chain one operand's elements: in place where they lie side by side, and else as a copy,
// which serves for as long as the same ones are asked for.
struct Feed {
  Slot read(const BoundChain::Operand& operand, const Dims& index, Block block) {
    const int64_t last = index.size() - 1;
    const int64_t along = operand.strides[last];
    const int64_t down = operand.strides[last - 1];
    int64_t offset = 0;
    for (int64_t axis = 0; axis <= last; ++axis) offset += index[axis] * operand.strides[axis];
    const std::byte* start = operand.data + (offset * operand.element_size);
    if (along == 1 && (block.rows == 1 || down == block.columns)) return {start, 1};
    const bool is_uniform = along == 0 && (block.rows == 1 || down == 0);
    if (is_uniform) block = {1, may_step ? kMostLanes : block.size()};
    if (start != copied_from || is_uniform != copy_is_uniform || block.size() > copied.size() ||
        (!is_uniform && block.columns != copied.columns)) {
      if (is_uniform) {
        repeat(start, operand.element_size, block.size());
      } else {
        copy_strided({block.rows, block.columns}, operand.element_size, start, {down, along}, room,
                     {block.columns, 1});
      }
      std::tie(copied_from, copied, copy_is_uniform) = std::tie(start, block, is_uniform);
    }
    return {room, is_uniform && may_step ? 0 : 1};
  }

  void repeat(const std::byte* element, int64_t size, int64_t count) const {
    using Words = uint64_t __attribute__((vector_size(16)));
    uint64_t word = std::to_integer<uint64_t>(*element) * 0x0101010101010101;
    if (size == 8) word = *reinterpret_cast<const uint64_t*>(element);
    if (size == 4) word = *reinterpret_cast<const uint32_t*>(element) * uint64_t{0x100000001};
    const Words line = Words{} + word;
    for (int64_t at = 0; at < count * size; at += sizeof line)
      std::memcpy(room + at, &line, sizeof line);
  }

  std::byte* room;
  // Whether all that read it understand a step of zero.
  bool may_step;
  const std::byte* copied_from;
  Block copied;
  bool copy_is_uniform;
};

}  // namespace

namespace {

// Most runs start at zero, which takes no division.
Dims index_of(int64_t position, const Shape& shape) {
  Dims index = Dims::filled(shape.size(), 0);
  for (int64_t axis = shape.size() - 1; position > 0; position /= shape[axis--])
    index[axis] = position % shape[axis];
  return index;
}

}  // namespace

bool Chain::takes_any_byte_for_true(size_t operand) const {
  return std::ranges::all_of(instructions, [&](const Instruction& instruction) {
    using enum Operation;
    const auto* operation = std::get_if<Operation>(&instruction.function);
    const auto is = [&](Operation other) { return operation && *operation == other; };
    // Places that are not in use hold zero, so the first operand may be doubted for nothing.
    const auto doubted = std::span(instruction.operands).subspan(is(kSelect) ? 1 : 0);
    return is(kAnd) || is(kOr) || is(kXor) || is(kNot) || std::ranges::count(doubted, operand) == 0;
  });
}

BoundChain::BoundChain(const Chain& chain, std::span<const Tensor* const> operands,
                       const Shape& shape, const Dims& order)
    : chain_(chain), count_(operands.size()), shape_(permuted(shape, order)) {
  Dims* strides[Chain::kMostSlots];
  for (size_t i = 0; i < count_; ++i) {
    const Tensor& x = *operands[i];
    Operand* operand =
        std::construct_at(&operands_[i], Operand{x.data(), size_of(x.dtype()), order});
    for (int64_t& stride : operand->strides) {
      const int64_t axis = stride - (shape.size() - x.rank());
      stride = axis < 0 || x.shape()[axis] == 1 ? 0 : x.strides()[axis];
    }
    strides[i] = &operand->strides;
  }
  merge_axes(shape_, {strides, count_}, 2);
}

void BoundChain::run(void* result, int64_t begin, int64_t end) const {
  if (begin >= end) return;
  alignas(64) std::byte storage[Chain::kMostSlots * (kLeastBlockBytes + kGap)];
  const std::span instructions = chain_.instructions;
  const int64_t last = shape_.size() - 1;
  const int64_t length = shape_[last];
  int64_t streams = std::ssize(instructions);
  bool copies_rows = false;
  for (const Operand& operand : operands()) {
    const int64_t down = operand.strides[last - 1];
    streams += operand.strides[last] != 0 || down != 0 ? 1 : 0;
    copies_rows |= down != 0 && (operand.strides[last] != 1 || down != length);
  }
  int64_t block_bytes = kMostBlockBytes;
  while (block_bytes > kLeastBlockBytes &&
         (streams * block_bytes > kCachedBytes ||
          (count_ + instructions.size()) * (block_bytes + kGap) > sizeof storage)) {
    block_bytes /= 2;
  }
  const auto room = [&](size_t slot) { return storage + (slot * (block_bytes + kGap)); };
  Feed feeds[Chain::kMostSlots];
  Slot slots[Chain::kMostSlots];
  ChainStep steps[Chain::kMostSlots];
  int64_t widest = 1;
  for (size_t i = 0; i < count_; ++i) {
    feeds[i] = {room(i), true};
    widest = std::max(widest, operands_[i].element_size);
  }
  for (size_t i = 0; i < instructions.size(); ++i) {
    steps[i] = step_for(instructions[i]);
    widest = std::max(widest, size_of(instructions[i].to));
    for (int operand = 0; operand < steps[i].first_stepped; ++operand)
      feeds[instructions[i].operands[operand]].may_step = false;
  }
  // One step that reads all its operands where they lie needs no room.
  const bool in_place = instructions.size() == 1 && length * widest >= block_bytes &&
                        std::ranges::all_of(std::views::iota(size_t{0}, count_), [&](size_t i) {
                          const int64_t along = operands_[i].strides[last];
                          return along == 1 || (along == 0 && feeds[i].may_step);
                        });
  const int64_t most = in_place ? length : block_bytes / widest;
  const int64_t result_size = size_of(instructions.back().to);
  // Rows that are copied afresh for each block should be short.
  const int64_t most_rows =
      copies_rows && 4 * length * widest > kLeastBlockBytes ? 1 : most / length;
  Dims index = index_of(begin, shape_);
  while (begin < end) {
    Block block{1, std::min({most, length - index[last], end - begin})};
    if (most_rows > 1 && block.columns == length)
      block.rows =
          std::min({most_rows, shape_[last - 1] - index[last - 1], (end - begin) / length});
    for (size_t i = 0; i < count_; ++i) slots[i] = feeds[i].read(operands_[i], index, block);
    for (size_t i = 0; i < instructions.size(); ++i) {
      const auto [a, b, c] = instructions[i].operands;
      const Slot operands[] = {slots[a], slots[b], slots[c]};
      void* to = i + 1 == instructions.size()
                     ? static_cast<std::byte*>(result) + (begin * result_size)
                     : room(count_ + i);
      steps[i].run(operands, to, block.size(), chain_);
      slots[count_ + i] = {to, 1};
    }
    begin += block.size();
    index[last] += block.columns;
    if (index[last] < length) continue;
    index[last - 1] += block.rows - 1;
    index[last] = length - 1;
    advance(index, shape_);
  }
}

Tensor run_chain(const Chain& chain, std::span<const Tensor* const> operands, ThreadPool& pool) {
  const auto [shape, order] = common_layout(operands);
  Tensor result = empty_in_order(chain.instructions.back().to, shape, order);
  // One that lies across the others is turned at once, which takes far less than a row at a time.
  std::forward_list<Tensor> turned;
  const Tensor* aligned[Chain::kMostSlots];
  std::ranges::transform(operands, aligned, [&, &order = order](const Tensor* x) {
    constexpr int64_t kShortestRow = 16;
    if (x->shape() != result.shape() || x->size() < kShortestRow * kShortestRow ||
        x->shape()[order.back()] < kShortestRow || x->strides()[order.back()] < kShortestRow ||
        x->strides().contains(0)) {
      return x;
    }
    turned.push_front(empty_in_order(x->dtype(), x->shape(), order));
    copy(*x, turned.front(), pool);
    return &std::as_const(turned.front());
  });
  const BoundChain bound(chain, {aligned, operands.size()}, shape, order);
  const double cost = 0.05 * static_cast<double>(operands.size() + chain.instructions.size());
  const int64_t grain = std::clamp<int64_t>(result.size() / (4 * pool.size()), 8192, 1 << 17);
  pool.run_ranges(
      result.size(), grain / kLeastBlockBytes * kLeastBlockBytes, cost,
      [&](int64_t begin, int64_t end) { bound.run(result.mutable_data(), begin, end); });
  return result;
}

}  // namespace narrowcast::kernels
