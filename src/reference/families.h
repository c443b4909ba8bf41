#pragma once

#include "runtime/kernel.h"

namespace narrowcast::reference {

using ir::Op;
using runtime::Call;

struct Entry {
  Op op;
  void (*kernel)(const Call&);
};

std::span<const Entry> elementwise_kernels();
std::span<const Entry> quantization_kernels();
std::span<const Entry> movement_kernels();
std::span<const Entry> container_kernels();
std::span<const Entry> indexing_kernels();
std::span<const Entry> reduction_kernels();
std::span<const Entry> product_kernels();
std::span<const Entry> resize_kernels();

/// Calls `visitor.operator()<T>()` with the type in which elements of `dtype` are computed.
template <class Visitor>
decltype(auto) visit_wide(DType dtype, const Visitor& visitor) {
  if (is_float(dtype) || is_minifloat(dtype)) return visitor.template operator()<double>();
  if (dtype == DType::kU64) return visitor.template operator()<uint64_t>();
  return visitor.template operator()<int64_t>();
}

/// The type in which sums and products of T wrap round, where T's own would be undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

}  // namespace narrowcast::reference
