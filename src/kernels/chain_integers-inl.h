// A chain's steps on integers and booleans, with its comparisons and selections. They are plain
// loops, which the compiler vectorises for each instruction set.
#if defined(NARROWCAST_CHAIN_INTEGERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_CHAIN_INTEGERS_INL_H
#undef NARROWCAST_CHAIN_INTEGERS_INL_H
#else
#define NARROWCAST_CHAIN_INTEGERS_INL_H
#endif

#include <hwy/highway.h>

#include <bit>

#include "base/errors.h"
#include "kernels/chain_steps.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {  // NOLINT(*-anonymous-namespace-in-header, *-namespaces): only one file includes it.

// A boolean is a byte.
template <class Visitor>
HWY_INLINE ChainStep visit_integer(DType dtype, const Visitor& visitor) {
  if (dtype == DType::kI64) return visitor.template operator()<int64_t>();
  if (dtype == DType::kI32) return visitor.template operator()<int32_t>();
  if (dtype == DType::kI8) return visitor.template operator()<int8_t>();
  return visitor.template operator()<uint8_t>();
}

template <class Visitor>
HWY_INLINE ChainStep visit_number(DType dtype, const Visitor& visitor) {
  return dtype == DType::kF32 ? visitor.template operator()<float>()
                              : visit_integer(dtype, visitor);
}

template <class T>
using Wrapping = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <auto Function, class T>
HWY_INLINE auto plain_value(T a, T b) {
  constexpr auto kIs = [](auto other) {
    if constexpr (std::is_same_v<decltype(other), decltype(Function)>) return Function == other;
    return false;
  };
  if constexpr (kIs(Operation::kEqual)) return static_cast<uint8_t>(a == b);
  if constexpr (kIs(Operation::kLess)) return static_cast<uint8_t>(a < b);
  if constexpr (kIs(Operation::kLessOrEqual)) return static_cast<uint8_t>(a <= b);
  if constexpr (kIs(Operation::kIsNaN)) return static_cast<uint8_t>(a != b);
  if constexpr (kIs(Operation::kCast)) return static_cast<uint8_t>(a != 0);
  if constexpr (kIs(Operation::kNot)) return static_cast<uint8_t>(a == 0);
  if constexpr (kIs(Operation::kSign)) return a > 0 ? T{1} : a < T{} ? static_cast<T>(-1) : a;
  if constexpr (kIs(Operation::kAnd)) return static_cast<T>(a & b);
  if constexpr (kIs(Operation::kOr)) return static_cast<T>(a | b);
  if constexpr (kIs(Operation::kXor)) return static_cast<T>(a ^ b);
  if constexpr (kIs(Unary::kNegate)) return static_cast<T>(-static_cast<Wrapping<T>>(a));
  if constexpr (kIs(Unary::kAbs)) return a < T{} ? static_cast<T>(-static_cast<Wrapping<T>>(a)) : a;
  if constexpr (kIs(Binary::kAdd)) return static_cast<T>(static_cast<Wrapping<T>>(a) + b);
  if constexpr (kIs(Binary::kSubtract)) return static_cast<T>(static_cast<Wrapping<T>>(a) - b);
  if constexpr (kIs(Binary::kMultiply)) return static_cast<T>(static_cast<Wrapping<T>>(a) * b);
  if constexpr (kIs(Binary::kMaximum)) return a > b ? a : b;
  if constexpr (kIs(Binary::kMinimum)) return a < b ? a : b;
}

// A function of one operand is given it twice.
template <auto Function, class T>
void plain_loop(const Slot* operands, void* result, int64_t count, const Chain&) {
  const auto* a = static_cast<const T*>(operands[0].data);
  const auto* b = static_cast<const T*>(operands[1].data);
  auto* to = static_cast<decltype(plain_value<Function>(*a, *b))*>(result);
  for (int64_t i = 0; i < count; ++i) to[i] = plain_value<Function>(a[i], b[i]);
}

// Any byte but zero is true: see Chain::takes_any_byte_for_true.
template <Operation Function>
void logical_loop(const Slot* operands, void* result, int64_t count, const Chain&) {
  const auto* a = static_cast<const uint8_t*>(operands[0].data);
  const auto* b = static_cast<const uint8_t*>(operands[1].data);
  for (int64_t i = 0; i < count; ++i) {
    static_cast<uint8_t*>(result)[i] =
        plain_value<Function>(static_cast<uint8_t>(a[i] != 0), static_cast<uint8_t>(b[i] != 0));
  }
}

template <class From, class To>
void cast_loop(const Slot* operands, void* result, int64_t count, const Chain&) {
  const auto* from = static_cast<const From*>(operands[0].data);
  // NOLINTNEXTLINE(*-signed-char-misuse, *-str34-c): these are numbers.
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(result)[i] = static_cast<To>(from[i]);
}

template <class T>
void select_loop(const Slot* operands, void* result, int64_t count, const Chain&) {
  const auto* conditions = static_cast<const uint8_t*>(operands[0].data);
  const auto* a = static_cast<const T*>(operands[1].data);
  const auto* b = static_cast<const T*>(operands[2].data);
  for (int64_t i = 0; i < count; ++i) {
    const auto mask = static_cast<T>(-static_cast<Wrapping<T>>(conditions[i] != 0));
    static_cast<T*>(result)[i] = static_cast<T>((a[i] & mask) | (b[i] & ~mask));
  }
}

template <auto Function, class T>
HWY_INLINE T of_quotient(T a, T b, T quotient) {
  if constexpr (std::is_same_v<decltype(Function), Binary>) {
    return quotient;
  } else {
    const auto rest = static_cast<T>(a - (static_cast<Wrapping<T>>(quotient) * b));
    return Function == Operation::kModulo
               ? rest + (b & -static_cast<T>((rest != 0) & ((rest ^ b) < 0)))
               : rest;
  }
}

// No vector unit divides integers, but FP64 does so exactly for those of 31 bits.
template <auto Function, class T>
void division_loop(const Slot* operands, void* result, int64_t count, const Chain&) {
  const auto* a = static_cast<const T*>(operands[0].data);
  const auto* b = static_cast<const T*>(operands[1].data);
  auto* to = static_cast<T*>(result);
  constexpr Wrapping<T> kHalf = 1 << 30;
  Wrapping<T> bits = 0;
  Wrapping<T> zeros = 0;
  for (int64_t i = 0; i < count; ++i) {
    bits |= (a[i] + kHalf) | (b[i] + kHalf);
    zeros |= b[i] == 0 ? 1 : 0;
  }
  if (zeros != 0) fail("integer division by zero");
  if (bits < 2 * kHalf) {
    for (int64_t i = 0; i < count; ++i) {
      const auto x = static_cast<int32_t>(a[i]);  // NOLINT(*-signed-char-misuse, *-str34-c)
      const auto y = static_cast<int32_t>(b[i]);  // NOLINT(*-signed-char-misuse, *-str34-c)
      const auto quotient = static_cast<int32_t>(static_cast<double>(x) / y);
      to[i] = static_cast<T>(of_quotient<Function>(x, y, quotient));
    }
  } else if constexpr (sizeof(T) > 1) {
    // The lowest integer divided by -1 traps.
    for (int64_t i = 0; i < count; ++i) {
      const T quotient = b[i] == -1 ? plain_value<Unary::kNegate>(a[i], a[i]) : a[i] / b[i];
      to[i] = of_quotient<Function>(a[i], b[i], quotient);
    }
  }
}

template <auto Function>
ChainStep of_numbers(DType dtype) {
  return visit_number(dtype, []<class T>() { return ChainStep{plain_loop<Function, T>, 2, 2}; });
}

template <auto Function>
ChainStep of_integers(DType dtype) {
  return visit_integer(dtype, []<class T>() { return ChainStep{plain_loop<Function, T>, 2, 2}; });
}

template <Operation Function>
ChainStep of_bits(DType dtype) {
  return dtype == DType::kBool ? ChainStep{logical_loop<Function>, 2, 2}
                               : of_integers<Function>(dtype);
}

template <auto Function>
ChainStep dividing(DType dtype) {
  return visit_integer(dtype,
                       []<class T>() { return ChainStep{division_loop<Function, T>, 2, 2}; });
}

ChainStep plain_cast(DType from, DType to) {
  if (to == DType::kBool) return of_numbers<Operation::kCast>(from);
  return visit_integer(from, [to]<class From>() {
    return visit_number(to, []<class To>() { return ChainStep{cast_loop<From, To>, 1, 1}; });
  });
}

ChainStep plain_step(const Chain::Instruction& instruction) {
  const DType dtype = instruction.from;
  if (const auto* unary = std::get_if<Unary>(&instruction.function))
    return *unary == Unary::kAbs ? of_integers<Unary::kAbs>(dtype)
                                 : of_integers<Unary::kNegate>(dtype);
  if (const auto* binary = std::get_if<Binary>(&instruction.function)) {
    using enum Binary;
    // In the order of the enumerators.
    constexpr std::array kFinders{of_integers<kAdd>, of_integers<kSubtract>, of_integers<kMultiply>,
                                  dividing<kDivide>, of_integers<kMaximum>,  of_integers<kMinimum>};
    return kFinders[static_cast<size_t>(*binary)](dtype);
  }
  using enum Operation;
  switch (std::get<Operation>(instruction.function)) {
    case kCast:
      return plain_cast(dtype, instruction.to);
    case kIsNaN:
      return {plain_loop<kIsNaN, float>, 2, 2};
    case kSign:
      return of_numbers<kSign>(dtype);
    case kEqual:
      return of_numbers<kEqual>(dtype);
    case kLess:
      return of_numbers<kLess>(dtype);
    case kLessOrEqual:
      return of_numbers<kLessOrEqual>(dtype);
    case kSelect: {
      const int64_t size = size_of(instruction.to);
      return {size == 8   ? select_loop<uint64_t>
              : size == 4 ? select_loop<uint32_t>
                          : select_loop<uint8_t>,
              3, 3};
    }
    case kAnd:
      return of_bits<kAnd>(dtype);
    case kOr:
      return of_bits<kOr>(dtype);
    case kXor:
      return of_bits<kXor>(dtype);
    case kNot:
      return {plain_loop<kNot, uint8_t>, 2, 2};
    case kModulo:
      return dividing<kModulo>(dtype);
    case kRemainder:
      return dividing<kRemainder>(dtype);
    default:
      throw std::logic_error("internal error: a chain has no step for an instruction");
  }
}

}  // namespace
}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
