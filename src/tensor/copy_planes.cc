#include "tensor/copy_planes.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/copy_planes.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace narrowcast::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The last step is moved back, and so overlaps the one before.
template <class Visit>
HWY_INLINE void in_steps(int64_t begin, int64_t end, int64_t step, const Visit& visit) {
  for (int64_t at = begin; at < end - step; at += step) visit(at);
  visit(end - step);
}

// Calls `run` with the widest vector that `count` elements fill, unless that is under 16 bytes.
template <class D, class Run>
HWY_INLINE bool with_widest(int64_t count, const Run& run) {
  if (count >= int64_t{HWY_MAX_LANES_D(D)}) {
    run(D());
    return true;
  }
  if constexpr (D().MaxBytes() > 16) return with_widest<hn::Half<D>>(count, run);
  return false;
}

// A square, with a vector for each row. Each block of 16 bytes is transposed, and then the blocks.
template <class D>
HWY_INLINE void transpose_square(D d, const hn::TFromD<D>* source, int64_t source_stride,
                                 hn::TFromD<D>* target, int64_t target_stride) {
  constexpr int kSide = hn::MaxLanes(d);
  constexpr int kBlock = 16 / sizeof *source;
  hn::Vec<D> rows[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) rows[i] = hn::LoadU(d, source + (i * source_stride));
#pragma GCC unroll 4
  for (int done = 1; done < kBlock; done *= 2) {
    hn::Vec<D> next[kSide];
#pragma GCC unroll 8
    for (int i = 0; i < kSide; i += 2) {
      const int from = i - (i % kBlock / 2);
      next[i] = hn::InterleaveLower(d, rows[from], rows[from + (kBlock / 2)]);
      next[i + 1] = hn::InterleaveUpper(d, rows[from], rows[from + (kBlock / 2)]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) {
    const auto paired = [&](int row) HWY_ATTR __attribute__((always_inline)) {
      if constexpr (kSide == 4 * kBlock) {
        return (row & kBlock) == 0 ? hn::InterleaveEvenBlocks(d, rows[row], rows[row + kBlock])
                                   : hn::InterleaveOddBlocks(d, rows[row - kBlock], rows[row]);
      }
      return rows[row];
    };
    const int low = i % (kSide / 2);
    const auto column = kSide == kBlock ? rows[i]
                        : i == low ? hn::ConcatLowerLower(d, paired(low + (kSide / 2)), paired(low))
                                   : hn::ConcatUpperUpper(d, paired(i), paired(low));
    hn::StoreU(column, d, target + (i * target_stride));
  }
}

// The source runs along `outer`, and the target along `inner`. It goes by in bands, so that each
// cache line is used whole before it is evicted.
template <class D>
HWY_NOINLINE void transpose(const hn::TFromD<D>* source, hn::TFromD<D>* target, CopyAxis outer,
                            CopyAxis inner) {
  constexpr int64_t kSide = HWY_MAX_LANES_D(D);
  constexpr int64_t kBand = 128;
  for (int64_t band = 0; band < outer.size; band += kBand) {
    const int64_t end = std::min(band + kBand, outer.size);
    for (int64_t first = 0; first < inner.size; first += kSide) {
      const int64_t j = std::min(first, inner.size - kSide);
      for (int64_t next = band; next < end; next += kSide) {
        const int64_t i = std::min(next, end - kSide);
        transpose_square(D(), source + i + (j * inner.source), inner.source,
                         target + (i * outer.target) + j, outer.target);
      }
    }
  }
}

// Between two or three planes that lie `stride` apart, and the pixels that they make.
template <class D>
HWY_NOINLINE void interleave(const hn::TFromD<D>* from, int64_t planes, int64_t stride,
                             int64_t count, hn::TFromD<D>* to) {
  in_steps(0, count, HWY_MAX_LANES_D(D), [=](int64_t i) HWY_ATTR {
    const auto plane = [=](int64_t n) HWY_ATTR { return hn::LoadU(D(), from + (n * stride) + i); };
    planes == 2 ? hn::StoreInterleaved2(plane(0), plane(1), D(), to + (2 * i))
                : hn::StoreInterleaved3(plane(0), plane(1), plane(2), D(), to + (3 * i));
  });
}

template <class D>
HWY_NOINLINE void separate(const hn::TFromD<D>* from, int64_t planes, int64_t stride, int64_t count,
                           hn::TFromD<D>* to) {
  in_steps(0, count, HWY_MAX_LANES_D(D), [=](int64_t i) HWY_ATTR {
    hn::Vec<D> parts[3];
    if (planes == 2) {
      hn::LoadInterleaved2(D(), from + (2 * i), parts[0], parts[1]);
    } else {
      hn::LoadInterleaved3(D(), from + (3 * i), parts[0], parts[1], parts[2]);
      hn::StoreU(parts[2], D(), to + (2 * stride) + i);
    }
    hn::StoreU(parts[0], D(), to + i);
    hn::StoreU(parts[1], D(), to + stride + i);
  });
}

// For a plane whose axes change places. False if no vectors suit it.
template <class T>
bool swap_axes(const T* source, T* target, CopyAxis outer, CopyAxis inner) {
  using Full = hn::ScalableTag<T>;
  if (inner.size <= 3 && outer.target == inner.size) {
    return with_widest<Full>(outer.size, [=]<class D>(D) HWY_ATTR {
      interleave<D>(source, inner.size, inner.source, outer.size, target);
    });
  }
  if (outer.size <= 3 && inner.source == outer.size) {
    return with_widest<Full>(inner.size, [=]<class D>(D) HWY_ATTR {
      separate<D>(source, outer.size, outer.target, inner.size, target);
    });
  }
  return with_widest<hn::CappedTag<T, 16>>(
      std::min(inner.size, outer.size),
      [=]<class D>(D) HWY_ATTR { transpose<D>(source, target, outer, inner); });
}

// For rows that lie side by side in the target, and in the source too unless one element fills
// each.
template <class T>
bool copy_rows(const T* source, T* target, CopyAxis outer, CopyAxis inner) {
  // The C library is faster from here on.
  constexpr int64_t kLongRow = 2048 / sizeof(T);
  if (inner.size > kLongRow && inner.source == 1) {
    for (int64_t i = 0; i < outer.size; ++i)
      std::copy_n(source + (i * outer.source), inner.size, target + (i * outer.target));
    return true;
  }
  return with_widest<hn::ScalableTag<T>>(inner.size, [=]<class D>(D d) HWY_ATTR {
    for (int64_t i = 0; i < outer.size; ++i) {
      const T* from = source + (i * outer.source);
      T* to = target + (i * outer.target);
      const auto first = hn::Set(d, *from);
      in_steps(0, inner.size, hn::MaxLanes(d), [=](int64_t at) HWY_ATTR {
        hn::StoreU(inner.source == 0 ? first : hn::LoadU(d, from + at), d, to + at);
      });
    }
  });
}

template <class T>
void copy_plane(const T* source, T* target, CopyAxis outer, CopyAxis inner) {
  if (inner.target == 1) {
    if (inner.source == 1 || inner.source == 0) {
      if (copy_rows(source, target, outer, inner)) return;
    } else if (outer.source == 1 && outer.size > 1 && swap_axes(source, target, outer, inner)) {
      return;
    }
  }
  constexpr int64_t kShortRow = 8;
  if (inner.size < kShortRow && outer.size > inner.size) std::swap(outer, inner);
  constexpr int64_t kStrip = 32;
  for (int64_t first = 0; first < inner.size; first += kStrip) {
    const int64_t count = std::min(kStrip, inner.size - first);
    for (int64_t i = 0; i < outer.size; ++i) {
      const T* from = source + (i * outer.source) + (first * inner.source);
      T* to = target + (i * outer.target) + (first * inner.target);
#pragma GCC unroll 4
      for (int64_t j = 0; j < count; ++j) to[j * inner.target] = from[j * inner.source];
    }
  }
}

template <class T>
void copy_axes(std::span<const CopyAxis> axes, const T* source, T* target) {
  if (axes.size() == 2) return copy_plane(source, target, axes[0], axes[1]);
  for (int64_t i = 0; i < axes[0].size; ++i)
    copy_axes(axes.subspan(1), source + (i * axes[0].source), target + (i * axes[0].target));
}

}  // namespace

void copy_elements(std::span<const CopyAxis> axes, int64_t size, const void* source, void* target) {
  const auto copy_as = [&]<class T>(T) HWY_ATTR {
    copy_axes(axes, static_cast<const T*>(source), static_cast<T*>(target));
  };
  if (size == 1) copy_as(uint8_t{});
  if (size == 2) copy_as(uint16_t{});
  if (size == 4) copy_as(uint32_t{});
  if (size == 8) copy_as(uint64_t{});
}

}  // namespace narrowcast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast {

HWY_EXPORT(copy_elements);

void copy_planes(std::span<const CopyAxis> axes, int64_t element_size, const void* source,
                 void* target) {
  HWY_DYNAMIC_DISPATCH(copy_elements)(axes, element_size, source, target);
}

}  // namespace narrowcast
#endif
