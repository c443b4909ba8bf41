// How tiles are sized and fed in each instruction set.
#if defined(NARROWCAST_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_TILES_INL_H
#undef NARROWCAST_TILES_INL_H
#else
#define NARROWCAST_TILES_INL_H
#endif

#include <algorithm>

#include "kernels/panels.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

// The sums, one row of weights and one broadcast value fill the registers.
inline constexpr int kTileRows = 6;
inline constexpr int kPanelVectors = HWY_REGISTERS >= 32 ? 4 : 2;
inline constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
// For each thread. With so many, the weights arrive while they are being multiplied.
inline constexpr int64_t kFewestRowsToShare = 40;

/// For a lone fp32 row, and weights that may be narrower.
TileKernel row_kernel(DType weights, int64_t width, bool in_order);

/// A few rows have too few sums in one panel to keep the multipliers busy, so they take a strip of
/// several.
inline constexpr int64_t kMostStripRows = 3;
inline constexpr int64_t kStripWidth = 8 * kLanes;
/// For fp32 rows of one segment. Its sums have the same bits as a tile's.
TileKernel strip_kernel(DType weights, int64_t rows);

/// Shares out the fetching of the next weights evenly among the tiles that use the present ones.
class Lookahead {
 public:
  Lookahead(const std::byte* weights, int64_t step_bytes, int64_t tiles)
      : next_(weights),
        streams_(step_bytes > kLine * tiles ? 2 : 1),
        step_(std::min(kLine, (step_bytes + (tiles * streams_) - 1) / (tiles * streams_))) {}

  /// A tile that has time for more fetches `rows` too.
  HWY_INLINE void assign(Tile& tile, const std::byte* rows) {
    const int64_t bytes = tile.steps * step_;
    tile.upcoming[0] = {next_, step_};
    tile.upcoming[1] = streams_ == 2 ? Stream{next_ + bytes, step_} : Stream{rows, 4 * kTileRows};
    next_ += streams_ * bytes;
  }

 private:
  static constexpr int64_t kLine = 64;

  const std::byte* next_;
  int64_t streams_;
  int64_t step_;
};

template <class Visitor>
auto visit_weight_type(DType dtype, const Visitor& visitor) {
  if (dtype == DType::kF16) return visitor.template operator()<hwy::float16_t>();
  if (dtype == DType::kBF16) return visitor.template operator()<hwy::bfloat16_t>();
  if (dtype == DType::kI8) return visitor.template operator()<int8_t>();
  return visitor.template operator()<float>();
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
