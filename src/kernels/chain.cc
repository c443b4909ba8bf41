#include "kernels/chain.h"

#include "tensor/views.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/chain.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlock = 512;

// A block of elements. A step of zero broadcasts one vector.
struct Slot {
  const float* data;
  int64_t step;
};

void apply(Binary function, Slot a, Slot b, float* to, int64_t count) {
  visit_up_to<Binary::kMinimum>(function, [=]<Binary Function>() HWY_ATTR {
    for_each_vector(count, [=](int64_t i, auto lanes) HWY_ATTR {
      const VF first = load(a.data + (i * a.step), lanes);
      store(evaluate<Function>(first, load(b.data + (i * b.step), lanes)), to + i, lanes);
    });
  });
}

}  // namespace

void run_blocks(const Chain& chain, std::span<const Reader> readers, float* result, int64_t begin,
                int64_t end) {
  HWY_ALIGN float storage[Chain::kMostSlots][kBlock];
  Slot slots[Chain::kMostSlots];
  // An operand that repeats a short row, such as a bias, is expanded once and reused by every
  // block.
  constexpr int kMostRepeats = 4;
  HWY_ALIGN float repeats[kMostRepeats][2 * kBlock];
  const float* repeated[Chain::kMostSlots] = {};
  for (size_t i = 0, used = 0; i < readers.size(); ++i) {
    slots[i] = {storage[i], readers[i].is_uniform() ? 0 : 1};
    if (readers[i].is_uniform()) store(splat(*readers[i].read(0, 1, storage[i])), storage[i]);
    const int64_t period = readers[i].period();
    if (period > 0 && period <= kBlock && end - begin >= 2 * kBlock && used < kMostRepeats) {
      repeated[i] = readers[i].read(0, kBlock + period, repeats[used++]);
    }
  }
  for (int64_t first = begin; first < end; first += kBlock) {
    const int64_t count = std::min(kBlock, end - first);
    for (size_t i = 0; i < readers.size(); ++i) {
      if (repeated[i]) {
        slots[i].data = repeated[i] + (first % readers[i].period());
      } else if (slots[i].step != 0) {
        slots[i].data = readers[i].read(first, count, storage[i]);
      }
    }
    size_t slot = readers.size();
    for (const Chain::Instruction& instruction : chain.instructions) {
      float* to = &instruction == &chain.instructions.back() ? result + first : storage[slot];
      const Slot a = slots[instruction.first];
      if (const auto* binary = std::get_if<Binary>(&instruction.function)) {
        apply(*binary, a, slots[instruction.second], to, count);
      } else {
        if (a.step == 0) std::fill_n(to, count, *a.data);
        apply(std::get<Unary>(instruction.function), a.step == 0 ? to : a.data, to, count);
      }
      slots[slot++] = {to, 1};
    }
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::kernels {

HWY_EXPORT(run_blocks);

BoundChain::BoundChain(const Chain& chain, std::span<const Tensor* const> operands,
                       const Shape& shape, const Dims& order)
    : chain_(chain), count_(operands.size()) {
  for (size_t i = 0; i < count_; ++i) {
    std::construct_at(reinterpret_cast<Reader*>(readers_) + i,
                      permuted(broadcast_to(*operands[i], shape), order));
  }
}

void BoundChain::run(float* result, int64_t begin, int64_t end) const {
  const std::span readers(reinterpret_cast<const Reader*>(readers_), count_);
  HWY_DYNAMIC_DISPATCH(run_blocks)(chain_, readers, result, begin, end);
}

Tensor run_chain(const Chain& chain, std::span<const Tensor* const> operands, ThreadPool& pool) {
  const auto [shape, order] = common_layout(operands);
  Tensor result = empty_in_order(DType::kF32, shape, order);
  const BoundChain bound(chain, operands, shape, order);
  const double cost = 0.05 * static_cast<double>(operands.size() + chain.instructions.size());
  pool.run_ranges(result.size(), 8192, cost, [&](int64_t begin, int64_t end) {
    bound.run(result.mutable_data<float>(), begin, end);
  });
  return result;
}

}  // namespace narrowcast::kernels
#endif
