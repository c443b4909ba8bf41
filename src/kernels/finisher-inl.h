// Applies an Epilogue to tiles of sums.
#if defined(NARROWCAST_FINISHER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_FINISHER_INL_H
#undef NARROWCAST_FINISHER_INL_H
#else
#define NARROWCAST_FINISHER_INL_H
#endif

#include "kernels/epilogue.h"
#include "kernels/extremes-inl.h"
#include "kernels/rescale-inl.h"
#include "kernels/tile.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

/// The columns of one panel, made ready once for all of its tiles.
class Finisher {
 public:
  static constexpr int64_t kMostColumns = 8 * kLanes;

  /// The whole result has `rows` rows. `column_sums` is null unless the sums are int32, from uint8
  /// rows around `zero_point`, from whose codes the kernel took `row_offset`. They are int32 too
  /// where the epilogue has row scales. Rows that are finished together lie `row_step` apart, which
  /// must be one if the epilogue has an entry for each row.
  Finisher(const Epilogue& epilogue, int64_t rows, int64_t column, int64_t columns,
           const int32_t* column_sums = nullptr, int32_t zero_point = 0, int32_t row_offset = 0,
           int64_t row_step = 1);
  Finisher(const Finisher&) = delete;
  Finisher& operator=(const Finisher&) = delete;
  ~Finisher() {
    if (e_.image_extremes) leave_image();
  }

  /// Finishes `rows` rows from `row` on. Their sums lie `width` apart, and are overwritten.
  void finish(float* sums, int64_t width, int64_t row, int64_t rows) const {
    pipe_(*this, sums, width, row, rows);
  }

  /// What a tile can do in place of finish(), if anything.
  std::optional<TileEnding> tile_ending() const;

  /// Starts to fetch what finishing those rows will touch, if it is too large to be in the cache.
  /// Results need none where the processor has `time_to_store` them while it computes.
  HWY_INLINE void prefetch(int64_t row, int64_t rows, bool time_to_store = false) const {
    if (!is_large_) return;
    if (residual_.data) residual_.prefetch(row, rows);
    if (!time_to_store && residual_.data != result_.data) result_.prefetch(row, rows);
  }

 private:
  using Pipe = void (*)(const Finisher&, float* sums, int64_t width, int64_t row, int64_t rows);
  struct Pipes;

  /// This panel's part of a matrix, in bytes.
  struct Strip {
    std::byte* data = nullptr;
    int64_t stride = 0;
    int64_t width = 0;
    /// Between rows that are finished together.
    int64_t step = 0;

    HWY_INLINE void prefetch(int64_t row, int64_t rows) const {
      for (const std::byte* from = data + (row * stride); rows > 0; --rows, from += step) {
        for (int64_t i = 0; i < width; i += 64) __builtin_prefetch(from + i);
      }
    }
  };

  void enter_image(int64_t image) const;
  void leave_image() const;

  /// These four belong to the image whose rows were finished last.
  HWY_ALIGN mutable float scales_[kMostColumns];
  HWY_ALIGN mutable int32_t offsets_[kMostColumns];
  mutable LaneExtremes extremes_;
  mutable int64_t image_ = 0;
  HWY_ALIGN float bias_[kMostColumns];
  std::optional<Rescaler> rescaler_;
  const Epilogue& e_;
  Strip result_;
  Strip residual_;
  int64_t column_;
  int64_t columns_;
  const int32_t* column_sums_;
  int32_t zero_point_;
  int32_t row_offset_;
  /// The result's step, in elements.
  int64_t result_step_;
  /// Sums that are to be fake-quantised are scaled straight to codes.
  float unit_;
  /// In the result's units: for codes, around their zero point and plus kRounder.
  float low_;
  float high_;
  float inverse_scale_ = 1;
  bool integer_;
  bool is_large_;
  Pipe pipe_;
  /// Where an activation cannot join them, what comes before it and what comes after. The second
  /// may apply it too.
  Pipe stages_[2] = {};
  /// Where extremes are found, what makes the results.
  Pipe before_extremes_ = nullptr;
  /// Where images are treated apart, what is done to the rows of one.
  Pipe within_image_ = nullptr;
};

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
