#include <cmath>
#include <functional>

#include "base/errors.h"
#include "reference/families.h"
#include "reference/map.h"
#include "reference/scalar.h"
#include "tensor/reader.h"

namespace narrowcast::reference {
namespace {

template <size_t Count, class Function>
void map(const Call& call, DType dtype, const Function& function) {
  call.outputs[0] = visit_wide(call.input(0).dtype(), [&]<class T>() {
    return map_elements<T, Count>(call.inputs, dtype, call.pool, function);
  });
}

template <auto Function>
void unary(const Call& call) {
  map<1>(call, call.input(0).dtype(), Function);
}

template <auto Function>
void binary(const Call& call) {
  map<2>(call, call.input(0).dtype(), Function);
}

template <class Predicate>
void compare(const Call& call) {
  map<2>(call, DType::kBool, Predicate{});
}

// A function of reals, whatever the operand's type.
template <double (*Function)(double)>
void real(const Call& call) {
  call.outputs[0] = map_elements<double, 1>(call.inputs, call.input(0).dtype(), call.pool,
                                            [](double x) { return Function(x); });
}

double reciprocal(double x) { return 1 / x; }

double sigmoid(double x) {
  const double small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

constexpr auto kNegate = []<class T>(T x) { return static_cast<T>(-static_cast<Wrapping<T>>(x)); };
constexpr auto kAbs = []<class T>(T x) { return std::signbit(x) ? kNegate(x) : x; };
constexpr auto kSign = []<class T>(T x) {
  return is_nan(x) || x == 0 ? x : static_cast<T>(std::signbit(x) ? -1 : 1);
};
constexpr auto kSubtract = []<class T>(T a, T b) { return kAdd(a, kNegate(b)); };

template <class T>
void check_divisor(T divisor) {
  if (std::is_integral_v<T> && divisor == 0) fail("integer division by zero");
}

// The lowest int64 divided by -1 traps.
template <class T>
bool is_minus_one(T x) {
  return std::is_same_v<T, int64_t> && x == static_cast<T>(-1);
}

constexpr auto kDivide = []<class T>(T a, T b) {
  check_divisor(b);
  return is_minus_one(b) ? kNegate(a) : a / b;
};

void modulo(const Call& call) {
  const bool like_dividend = call.attributes().flag("fmod");
  map<2>(call, call.input(0).dtype(), [like_dividend]<class T>(T a, T b) {
    check_divisor(b);
    T rest = 0;
    if constexpr (std::is_integral_v<T>) {
      if (!is_minus_one(b)) rest = a % b;
    } else {
      rest = std::fmod(a, b);
      if (!like_dividend && rest == 0) rest = std::copysign(rest, b);
    }
    return !like_dividend && rest != 0 && std::signbit(rest) != std::signbit(b) ? rest + b : rest;
  });
}

int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t result = 1;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1) {
    if (bits & 1) result = kMultiply(result, base);
    base = kMultiply(base, base);
  }
  return result;
}

void power(const Call& call) {
  const DType dtype = call.input(0).dtype();
  if (is_float(dtype) || is_float(call.input(1).dtype())) {
    call.outputs[0] =
        map_elements<double, 2>(call.inputs, dtype, call.pool,
                                [](double a, double b) { return b == 2 ? a * a : std::pow(a, b); });
  } else {
    call.outputs[0] = map_elements<int64_t, 2>(call.inputs, dtype, call.pool, integer_power);
  }
}

template <auto Function>
void bitwise(const Call& call) {
  call.outputs[0] =
      map_elements<uint64_t, 2>(call.inputs, call.input(0).dtype(), call.pool, Function);
}

// Shifting by the type's width or more, or by a negative count, leaves only what is shifted in.
constexpr auto kShiftLeft = [](uint64_t x, uint64_t by) { return by < 64 ? x << by : 0; };
constexpr auto kShiftRight = [](uint64_t x, uint64_t by) { return by < 64 ? x >> by : 0; };
constexpr auto kShiftRightSigned = [](uint64_t x, uint64_t by) {
  return static_cast<int64_t>(x) < 0 ? ~kShiftRight(~x, by) : kShiftRight(x, by);
};

void shift(const Call& call) {
  if (call.attributes().text("direction", "LEFT") == "LEFT") {
    bitwise<kShiftLeft>(call);
  } else {
    // Narrower unsigned types are extended with zeros, so only this one's top bit is no sign.
    const bool is_unsigned = call.input(0).dtype() == DType::kU64;
    is_unsigned ? bitwise<kShiftRight>(call) : bitwise<kShiftRightSigned>(call);
  }
}

void bit_cast(const Call& call) {
  const Tensor x = call.input(0).contiguous();
  const DType to = call.attributes().dtype("to", x.dtype());
  // Not every byte is a valid bool.
  const DType bits = to == DType::kBool ? DType::kU8 : to;
  call.outputs[0] = Tensor::copy_of(bits, x.shape(), x.data(), x.bytes()).contiguous(to);
}

void find_nans(const Call& call) {
  map<1>(call, DType::kBool, [](auto x) { return is_nan(x); });
}

void where(const Call& call) {
  const DType dtype = call.input(1).dtype();
  call.outputs[0] = visit_wide(dtype, [&]<class T>() {
    return map_elements<T, 3>(call.inputs, dtype, call.pool,
                              [](T condition, T a, T b) { return condition != 0 ? a : b; });
  });
}

constexpr Entry kElementwiseKernels[] = {
    {Op::Acos, real<std::acos>},
    {Op::Acosh, real<std::acosh>},
    {Op::Asin, real<std::asin>},
    {Op::Asinh, real<std::asinh>},
    {Op::Atan, real<std::atan>},
    {Op::Atanh, real<std::atanh>},
    {Op::Ceil, real<std::ceil>},
    {Op::Cos, real<std::cos>},
    {Op::Cosh, real<std::cosh>},
    {Op::Erf, real<std::erf>},
    {Op::Exp, real<std::exp>},
    {Op::Floor, real<std::floor>},
    {Op::Log, real<std::log>},
    {Op::Reciprocal, real<reciprocal>},
    {Op::Round, real<std::nearbyint>},
    {Op::Sigmoid, real<sigmoid>},
    {Op::Sin, real<std::sin>},
    {Op::Sinh, real<std::sinh>},
    {Op::Sqrt, real<std::sqrt>},
    {Op::Tan, real<std::tan>},
    {Op::Tanh, real<std::tanh>},
    {Op::Abs, unary<kAbs>},
    {Op::Neg, unary<kNegate>},
    {Op::Sign, unary<kSign>},
    {Op::Not, unary<std::logical_not<>{}>},
    {Op::Add, binary<kAdd>},
    {Op::Sub, binary<kSubtract>},
    {Op::Mul, binary<kMultiply>},
    {Op::Div, binary<kDivide>},
    {Op::Maximum, binary<kMaximum>},
    {Op::Minimum, binary<kMinimum>},
    {Op::Mod, modulo},
    {Op::Pow, power},
    {Op::BitwiseAnd, bitwise<std::bit_and<>{}>},
    {Op::BitwiseOr, bitwise<std::bit_or<>{}>},
    {Op::BitwiseXor, bitwise<std::bit_xor<>{}>},
    {Op::BitShift, shift},
    {Op::BitCast, bit_cast},
    {Op::And, compare<std::logical_and<>>},
    {Op::Or, compare<std::logical_or<>>},
    {Op::Xor, compare<std::not_equal_to<>>},
    {Op::Equal, compare<std::equal_to<>>},
    {Op::Greater, compare<std::greater<>>},
    {Op::GreaterOrEqual, compare<std::greater_equal<>>},
    {Op::Less, compare<std::less<>>},
    {Op::LessOrEqual, compare<std::less_equal<>>},
    {Op::IsNaN, find_nans},
    {Op::Where, where},
};

}  // namespace

std::span<const Entry> elementwise_kernels() { return kElementwiseKernels; }

}  // namespace narrowcast::reference
