#include "kernels/row_rounding.h"

#include <bit>

#include "base/arithmetic.h"
#include "formats/codec.h"
#include "kernels/panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/row_rounding.cc"
#include <hwy/foreach_target.h>

#include "kernels/hadamard-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

// So many rows are measured before any is rounded, which hides the wait for their scales.
constexpr int64_t kRowsTogether = 8;

template <int Block>
void transform_row(const RowTransform& transform, const float* from, int64_t length, float* to) {
  const float* offsets = transform.offsets;
  const float* factors = transform.factors;
  const auto scaled = [=](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
    const VF x = load(from + i, lanes);
    return hn::Mul(offsets ? hn::Sub(x, load(offsets + i, lanes)) : x, load(factors + i, lanes));
  };
  if constexpr (Block <= kLanes) {
    for_each_vector(length, [&](int64_t i, auto lanes) HWY_ATTR {
      store(hadamard_of_lanes<Block>(scaled(i, lanes)), to + i, lanes);
    });
  } else {
    constexpr int kVectors = Block / kLanes;
    for (int64_t i = 0; i < length; i += Block) {
      VF x[kVectors];
#pragma GCC unroll 32
      for (int v = 0; v < kVectors; ++v)
        x[v] = hadamard_of_lanes<kLanes>(scaled(i + (v * kLanes), Whole{}));
      hadamard_of_vectors<kVectors>(x);
#pragma GCC unroll 32
      for (int v = 0; v < kVectors; ++v) store(x[v], to + i + (v * kLanes));
    }
  }
}

template <int Block = RowTransform::kLongestRotation>
auto transform_for(int64_t rotation) {
  if constexpr (Block < 8) {
    return transform_row<1>;
  } else {
    return rotation == Block ? transform_row<Block> : transform_for<Block / 2>(rotation);
  }
}

// The norm of each row, or its largest magnitude.
template <bool ByNorm>
HWY_INLINE void measure(const float* const* rows, int64_t count, int64_t length, float* sizes) {
  in_groups(count, [=]<int Rows>(int64_t first) HWY_ATTR __attribute__((always_inline)) {
    VF totals[Rows];
#pragma GCC unroll 4
    for (VF& total : totals) total = splat(0);
    for_each_vector(length, [&](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int r = 0; r < Rows; ++r) {
        const VF x = load(rows[first + r] + i, lanes);
        // Without its sign, a float's bits are in the order of its magnitude, with NaN on top.
        totals[r] =
            ByNorm
                ? hn::MulAdd(x, x, totals[r])
                : hn::BitCast(kF, hn::Max(hn::BitCast(kI, totals[r]), hn::BitCast(kI, hn::Abs(x))));
      }
    });
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
      sizes[first + r] = ByNorm
                             ? hn::ReduceSum(kF, totals[r])
                             : std::bit_cast<float>(hn::ReduceMax(kI, hn::BitCast(kI, totals[r])));
    }
  });
}

// NaN where the size is not finite, so that it cannot pass for a number.
HWY_INLINE VF scales_for(VF sizes, const Codec& codec) {
  const VF finite = hn::MulAdd(sizes, splat(0), sizes);
  return hn::Add(hn::Mul(finite, splat(codec.step_per_size())), splat(codec.least_scale()));
}

template <class Code>
HWY_INLINE VI codes_of(VF x, VF inverse) {
  constexpr int32_t kZero = std::bit_cast<int32_t>(kRounder) - (sizeof(Code) == 1 ? 128 : 0);
  // A file rounds the product before it rounds to a code, which in 8 bits can be seen.
  const VF rounded = sizeof(Code) == 1 ? hn::Add(hn::Mul(x, inverse), splat(kRounder))
                                       : hn::MulAdd(x, inverse, splat(kRounder));
  return hn::Sub(hn::BitCast(kI, rounded), hn::Set(kI, kZero));
}

template <class Code>
HWY_INLINE void encode(const float* row, int64_t length, VF inverse, Code* to) {
  constexpr hn::Repartition<int16_t, Floats> kShorts;
  constexpr hn::Repartition<Code, Floats> kCodes;
  constexpr int64_t kRun = hn::MaxLanes(kCodes);
  const auto pair = [=](int64_t i) HWY_ATTR {
    return hn::OrderedDemote2To(kShorts, codes_of<Code>(load(row + i), inverse),
                                codes_of<Code>(load(row + i + kLanes), inverse));
  };
  int64_t done = 0;
  for (; done + kRun <= length; done += kRun) {
    if constexpr (sizeof(Code) == 1) {
      hn::StoreU(hn::OrderedDemote2To(kCodes, pair(done), pair(done + (2 * kLanes))), kCodes,
                 to + done);
    } else {
      hn::StoreU(pair(done), kCodes, to + done);
    }
  }
  for_each_vector(length - done, [=](int64_t i, auto lanes) HWY_ATTR {
    const VI codes = codes_of<Code>(load(row + done + i, lanes), inverse);
    store(hn::DemoteTo(hn::Rebind<Code, Floats>(), codes), to + done + i);
  });
}

// Each store may run into the next segment, which is written after it.
void gather_segments(const float* from, std::span<const int64_t> segments, int64_t length,
                     int64_t spacing, float* to) {
  for (const int64_t segment : segments) {
    for_each_vector(length, [=](int64_t i, auto lanes)
                                HWY_ATTR { store(load(from + segment + i, lanes), to + i); });
    to += spacing;
  }
}

template <class Code, bool ByNorm>
void round_as(const RowRounding& rounding, const Patches& rows, std::byte* codes, int64_t stride,
              float* scales, float* scratch) {
  const Codec codec(rounding.encoding);
  const bool gathers = rounding.segments > 1;
  const int64_t spacing = rounding.spacing();
  const int64_t length = gathers ? rounding.segments * spacing : rounding.length;
  const int64_t room = round_up(length, kLanes) + kLanes;
  const auto transform = transform_for(rounding.transform.rotation);
  for (int64_t first = 0; first < rows.rows; first += kRowsTogether) {
    const int64_t count = std::min(kRowsTogether, rows.rows - first);
    const float* starts[kRowsTogether];
    for (int64_t r = 0; r < count; ++r) {
      const float* row = static_cast<const float*>(rows.data) + rows.row_offset(first + r);
      float* copy = gathers || rounding.transform.factors ? scratch + (r * room) : nullptr;
      starts[r] = copy ? copy : row + rows.segments[0];
      if (gathers) {
        gather_segments(row, rows.segments, rounding.length, spacing, copy);
      } else if (rounding.transform.factors) {
        transform(rounding.transform, row + rows.segments[0], length, copy);
      }
    }
    float sizes[std::max(kRowsTogether, kLanes)] = {};
    float inverses[std::size(sizes)];
    measure<ByNorm>(starts, count, length, sizes);
    for (int64_t r = 0; r < count; r += kLanes) {
      const VF scale = scales_for(ByNorm ? hn::Sqrt(load(sizes + r)) : load(sizes + r), codec);
      store(scale, sizes + r);
      store(hn::Div(splat(1), scale), inverses + r);
    }
    for (int64_t r = 0; r < count; ++r) {
      scales[first + r] = sizes[r];
      encode(starts[r], length, splat(inverses[r]),
             reinterpret_cast<Code*>(codes + ((first + r) * stride)));
    }
  }
}

void round_to_bf16(const RowRounding& rounding, const Patches& rows, std::byte* codes,
                   int64_t stride, float* scratch) {
  const bool gathers = rounding.segments > 1;
  const int64_t length = gathers ? rounding.segments * rounding.spacing() : rounding.length;
  for (int64_t r = 0; r < rows.rows; ++r) {
    const float* row = static_cast<const float*>(rows.data) + rows.row_offset(r);
    if (gathers) gather_segments(row, rows.segments, rounding.length, rounding.spacing(), scratch);
    const float* from = gathers ? scratch : row + rows.segments[0];
    auto* to = reinterpret_cast<hwy::bfloat16_t*>(codes + (r * stride));
    for_each_vector(length, [=](int64_t i, auto lanes) HWY_ATTR {
      store(hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Floats>(), load(from + i, lanes)), to + i);
    });
  }
}

HWY_INLINE VI paired(VI first, VI second) {
  return hn::OrAnd(hn::ShiftLeft<16>(second), first, hn::Set(kI, 0xFFFF));
}

}  // namespace

void apply_transform(const RowTransform& transform, const float* from, int64_t length, float* to) {
  transform_for(transform.rotation)(transform, from, length, to);
}

int64_t scratch_floats(int64_t row_codes) { return kRowsTogether * (row_codes + kLanes); }

void round_rows(const RowRounding& rounding, const Patches& rows, std::byte* codes, int64_t stride,
                float* scales, float* scratch) {
  if (rounding.encoding.is_half()) return round_to_bf16(rounding, rows, codes, stride, scratch);
  const auto round = rounding.encoding.is_scaled_by_norm()    ? round_as<int16_t, true>
                     : rounding.encoding.dtype == DType::kI16 ? round_as<int16_t, false>
                                                              : round_as<uint8_t, false>;
  round(rounding, rows, codes, stride, scales, scratch);
}

void round_each_column(const float* matrix, int64_t rows, int64_t width, int32_t* cells) {
  static const Codec codec(kInt16Weights);
  for (int64_t column = 0; column < width; column += kLanes) {
    const auto at = [=](int64_t row) HWY_ATTR {
      return row < rows ? load(matrix + (row * width) + column) : splat(0);
    };
    VF squares = splat(0);
    for (int64_t row = 0; row < rows; ++row) squares = hn::MulAdd(at(row), at(row), squares);
    const VF scales = scales_for(hn::Sqrt(squares), codec);
    const VF inverses = hn::Div(splat(1), scales);
    int32_t* to = cells + column;
    for (int64_t row = 0; row < rows; row += 2, to += width) {
      store(paired(codes_of<int16_t>(at(row), inverses), codes_of<int16_t>(at(row + 1), inverses)),
            to);
    }
    store(hn::BitCast(kI, scales), to);
  }
}

void pair_each_two(const int16_t* matrix, int64_t rows, int64_t stride, int64_t width,
                   int32_t* cells) {
  for (int64_t row = 0; row < rows; row += 2, matrix += 2 * stride, cells += width) {
    for (int64_t i = 0; i < width; i += kLanes) {
      const VI second =
          row + 1 < rows ? hn::PromoteTo(kI, load(matrix + stride + i)) : hn::Zero(kI);
      store(paired(hn::PromoteTo(kI, load(matrix + i)), second), cells + i);
    }
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(apply_transform);
HWY_EXPORT(scratch_floats);
HWY_EXPORT(round_rows);
HWY_EXPORT(round_each_column);
HWY_EXPORT(pair_each_two);

void RowTransform::apply(const float* from, int64_t length, float* to) const {
  NARROWCAST_DISPATCH(apply_transform)(*this, from, length, to);
}

int64_t RowRounding::spacing() const { return round_up(length, 4 / size_of(encoding.dtype)); }

int64_t RowRounding::row_codes() const {
  return round_up(segments * spacing(), panel_size().lanes);
}

int64_t RowRounding::scratch_bytes() const {
  if (segments == 1 && !transform.factors) return 0;
  return round_up(4 * NARROWCAST_DISPATCH(scratch_floats)(row_codes()), 64);
}

void RowRounding::round(const Patches& rows, std::byte* codes, int64_t stride, float* scales,
                        std::byte* scratch) const {
  NARROWCAST_DISPATCH(round_rows)
  (*this, rows, codes, stride, scales, reinterpret_cast<float*>(scratch));
}

void round_columns(const float* matrix, int64_t rows, int64_t width, std::byte* panel) {
  NARROWCAST_DISPATCH(round_each_column)(matrix, rows, width, reinterpret_cast<int32_t*>(panel));
}

void pair_rows(const int16_t* matrix, int64_t rows, int64_t stride, int64_t width,
               std::byte* panel) {
  NARROWCAST_DISPATCH(pair_each_two)
  (matrix, rows, stride, width, reinterpret_cast<int32_t*>(panel));
}

}  // namespace narrowcast::kernels
#endif
