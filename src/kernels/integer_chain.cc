#include "kernels/integer_chain.h"

#include "kernels/chain.h"
#include "tensor/reader.h"
#include "tensor/views.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer_chain.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Function = IntegerChain::Function;

// Runs a chain a block at a time in lanes of type T, which holds each of the chain's types.
template <class T>
class BlockRunner {
 public:
  static void run(const IntegerChain& chain, std::span<const Tensor* const> operands,
                  std::span<const Reader> readers, const Tensor& result, int64_t begin,
                  int64_t end) {
    HWY_ALIGN T storage[Chain::kMostSlots][kBlock];
    HWY_ALIGN T raw[kBlock];
    Slot slots[Chain::kMostSlots];
    for (int64_t first = begin; first < end; first += kBlock) {
      const int64_t count = std::min(kBlock, end - first);
      for (size_t i = 0; i < readers.size(); ++i) {
        const bool uniform = readers[i].is_uniform();
        if (uniform && first != begin) continue;
        const DType dtype = operands[i]->dtype();
        const int64_t wanted = uniform ? 1 : count;
        widen(dtype, readers[i].read(uniform ? 0 : first, wanted, dtype, raw), storage[i], wanted);
        if (uniform) hn::Store(hn::Set(kD, storage[i][0]), kD, storage[i]);
        slots[i] = {storage[i], uniform ? 0 : 1};
      }
      size_t slot = readers.size();
      for (const IntegerChain::Instruction& step : chain.instructions) {
        slots[slot] = apply(step, slots[step.first], slots[step.second], storage[slot], count);
        if (&step != &chain.instructions.back()) {
          slots[slot] = wrap(step.dtype, slots[slot], storage[slot], count);
        }
        ++slot;
      }
      std::byte* target = result.mutable_data() + (first * size_of(result.dtype()));
      narrow(result.dtype(), slots[slot - 1], target, count);
    }
  }

 private:
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr D kD{};
  static constexpr int64_t kLanes = hn::MaxLanes(kD);
  static constexpr int64_t kBlock = 2048 / sizeof(T);

  // A block, padded to whole vectors. A step of zero broadcasts one vector.
  struct Slot {
    const T* data;
    int64_t step;

    HWY_INLINE V at(int64_t i) const { return hn::Load(kD, data + (i * step)); }
  };

  template <class Narrow>
  static HWY_INLINE V widened(Narrow x) {
    using From = hn::TFromV<Narrow>;
    if constexpr (std::is_same_v<From, float>) {
      return widened(hn::ConvertTo(hn::Rebind<int32_t, D>(), hn::IfThenZeroElse(hn::IsNaN(x), x)));
    } else if constexpr (std::is_same_v<From, T>) {
      return x;
    } else {
      return hn::PromoteTo(kD, x);
    }
  }

  template <class From>
  static void widen_as(const void* source, T* to, int64_t count) {
    const auto* from = static_cast<const From*>(source);
    const hn::Rebind<From, D> tag;
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes)
      hn::Store(widened(hn::LoadU(tag, from + i)), kD, to + i);
    if (i < count) hn::Store(widened(hn::LoadN(tag, from + i, count - i)), kD, to + i);
  }

  static void widen(DType dtype, const void* from, T* to, int64_t count) {
    if (dtype == DType::kF32) return widen_as<float>(from, to, count);
    if (dtype == DType::kI64) return widen_as<T>(from, to, count);
    if (dtype == DType::kI32) return widen_as<int32_t>(from, to, count);
    if (dtype == DType::kI8) return widen_as<int8_t>(from, to, count);
    widen_as<uint8_t>(from, to, count);
  }

  template <class To>
  static void narrow_as(Slot from, void* target, int64_t count) {
    auto* to = static_cast<To*>(target);
    const hn::Rebind<To, D> tag;
    const auto low_bits = [=](int64_t i) HWY_ATTR {
      const auto bits = hn::BitCast(hn::RebindToUnsigned<D>(), from.at(i));
      if constexpr (sizeof(To) == sizeof(T)) {
        return bits;
      } else {
        return hn::TruncateTo(tag, bits);
      }
    };
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) hn::StoreU(low_bits(i), tag, to + i);
    if (i < count) hn::StoreN(low_bits(i), tag, to + i, count - i);
  }

  static void narrow(DType dtype, Slot from, void* to, int64_t count) {
    if (dtype == DType::kI64) return narrow_as<std::make_unsigned_t<T>>(from, to, count);
    if (dtype == DType::kI32) return narrow_as<uint32_t>(from, to, count);
    narrow_as<uint8_t>(from, to, count);
  }

  template <class Formula>
  static HWY_INLINE Slot fill(T* to, int64_t count, const Formula& formula) {
    for (int64_t i = 0; i < count; i += kLanes) hn::Store(formula(i), kD, to + i);
    return {to, 1};
  }

  static Slot wrap(DType dtype, Slot x, T* to, int64_t count) {
    const int spare = 8 * static_cast<int>(sizeof(T) - size_of(dtype));
    if (spare == 0) return x;
    if (dtype == DType::kU8) {
      return fill(to, count,
                  [=](int64_t i) HWY_ATTR { return hn::And(x.at(i), hn::Set(kD, 255)); });
    }
    return fill(to, count, [=](int64_t i) HWY_ATTR {
      return hn::ShiftRightSame(hn::ShiftLeftSame(x.at(i), spare), spare);
    });
  }

  static Slot apply(const IntegerChain::Instruction& step, Slot a, Slot b, T* to, int64_t count) {
    const int bits = step.bits;
    const T mask = (T{1} << bits) - 1;
    switch (step.function) {
      case Function::kAdd:
        return fill(to, count, [=](int64_t i) HWY_ATTR { return hn::Add(a.at(i), b.at(i)); });
      case Function::kSubtract:
        return fill(to, count, [=](int64_t i) HWY_ATTR { return hn::Sub(a.at(i), b.at(i)); });
      case Function::kMultiply:
        return fill(to, count, [=](int64_t i) HWY_ATTR { return hn::Mul(a.at(i), b.at(i)); });
      case Function::kMaximum:
        return fill(to, count, [=](int64_t i) HWY_ATTR { return hn::Max(a.at(i), b.at(i)); });
      case Function::kMinimum:
        return fill(to, count, [=](int64_t i) HWY_ATTR { return hn::Min(a.at(i), b.at(i)); });
      case Function::kModulo:
        return fill(to, count,
                    [=](int64_t i) HWY_ATTR { return hn::And(a.at(i), hn::Set(kD, mask)); });
      case Function::kDivide:
        return fill(to, count, [=](int64_t i) HWY_ATTR {
          const V bias = hn::And(hn::BroadcastSignBit(a.at(i)), hn::Set(kD, mask));
          return hn::ShiftRightSame(hn::Add(a.at(i), bias), bits);
        });
      case Function::kCast:
        break;
    }
    return a;
  }
};

}  // namespace

void run_integer_blocks(const IntegerChain& chain, std::span<const Tensor* const> operands,
                        std::span<const Reader> readers, const Tensor& result, int64_t begin,
                        int64_t end) {
  const bool wide =
      std::ranges::count(operands, DType::kI64, &Tensor::dtype) > 0 ||
      std::ranges::count(chain.instructions, DType::kI64, &IntegerChain::Instruction::dtype) > 0;
  const auto run = wide ? BlockRunner<int64_t>::run : BlockRunner<int32_t>::run;
  run(chain, operands, readers, result, begin, end);
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::kernels {

HWY_EXPORT(run_integer_blocks);

Tensor run_chain(const IntegerChain& chain, std::span<const Tensor* const> operands,
                 ThreadPool& pool) {
  const auto [shape, order] = common_layout(operands);
  Tensor result = empty_in_order(chain.instructions.back().dtype, shape, order);
  std::vector<Reader> readers;
  readers.reserve(operands.size());
  for (const Tensor* operand : operands) {
    readers.emplace_back(permuted(broadcast_to(*operand, shape), order));
  }
  const double cost = 0.1 * static_cast<double>(operands.size() + chain.instructions.size());
  pool.run_ranges(result.size(), 8192, cost, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(run_integer_blocks)(chain, operands, readers, result, begin, end);
  });
  return result;
}

}  // namespace narrowcast::kernels
#endif
