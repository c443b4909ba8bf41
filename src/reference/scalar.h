#pragma once

#include <cmath>

#include "reference/families.h"

// Operations on double, int64_t and uint64_t that more than one family of kernels needs.
namespace narrowcast::reference {

template <class T>
bool is_nan(T x) {
  return std::isnan(x);
}

inline constexpr auto kAdd = []<class T>(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
};
inline constexpr auto kMultiply = []<class T>(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
};
/// NaN if either is.
inline constexpr auto kMaximum = []<class T>(T a, T b) { return a < b || is_nan(b) ? b : a; };
inline constexpr auto kMinimum = []<class T>(T a, T b) { return b < a || is_nan(b) ? b : a; };

}  // namespace narrowcast::reference
