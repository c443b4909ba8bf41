#pragma once

#include "runtime/kernel.h"

namespace narrowcast::reference {

using ir::Op;
using runtime::Call;

/// The attribute of a product whose sums need no more than fp32's precision.
inline constexpr char kSingleSums[] = "single_sums";

struct Entry {
  Op op;
  void (*kernel)(const Call&);
  /// Like operand_adjoint, for an operator whose adjoint shares code with its kernel.
  Tensor (*adjoint)(const Call&, size_t index, const Tensor& adjoint) = nullptr;
};

const Entry& entry_for(Op op);

std::span<const Entry> elementwise_kernels();
std::span<const Entry> quantization_kernels();
std::span<const Entry> movement_kernels();
std::span<const Entry> container_kernels();
std::span<const Entry> indexing_kernels();
std::span<const Entry> scatter_kernels();
std::span<const Entry> selection_kernels();
std::span<const Entry> suppression_kernels();
std::span<const Entry> random_kernels();
std::span<const Entry> signal_kernels();
std::span<const Entry> determinant_kernels();
std::span<const Entry> grid_sample_kernels();
std::span<const Entry> region_kernels();
std::span<const Entry> col2im_kernels();
std::span<const Entry> reduction_kernels();
std::span<const Entry> product_kernels();
std::span<const Entry> require_kernels();
std::span<const Entry> resize_kernels();

/// Calls `visitor.operator()<T>()` with the type in which elements of `dtype` are computed.
template <class Visitor>
decltype(auto) visit_wide(DType dtype, const Visitor& visitor) {
  if (is_float(dtype) || is_minifloat(dtype)) return visitor.template operator()<double>();
  if (dtype == DType::kU64) return visitor.template operator()<uint64_t>();
  return visitor.template operator()<int64_t>();
}

/// The same for kernels that fast mode runs too: fp32 is computed as it is, and all else in FP64.
template <class Visitor>
decltype(auto) visit_real(DType dtype, const Visitor& visitor) {
  if (dtype == DType::kF32) return visitor.template operator()<float>();
  return visitor.template operator()<double>();
}

/// The same with an integer type of the size of `dtype`, for kernels that only move elements.
template <class Visitor>
decltype(auto) visit_bits(DType dtype, const Visitor& visitor) {
  if (size_of(dtype) == 1) return visitor.template operator()<uint8_t>();
  if (size_of(dtype) == 2) return visitor.template operator()<uint16_t>();
  if (size_of(dtype) == 4) return visitor.template operator()<uint32_t>();
  return visitor.template operator()<uint64_t>();
}

/// `x` itself, whatever its layout, if it has that type already.
inline Tensor as_type(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : x.contiguous(dtype);
}

/// `x` in the type that visit_real computes it in.
inline Tensor as_real(const Tensor& x) {
  return x.dtype() == DType::kF32 ? x : as_type(x, DType::kF64);
}

/// The type in which to add and multiply T, so that overflow wraps and is not undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

}  // namespace narrowcast::reference
