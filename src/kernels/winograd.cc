#include "kernels/winograd.h"

#include <atomic>
#include <bit>
#include <vector>

#include "base/arithmetic.h"
#include "kernels/isa.h"
#include "kernels/matrices.h"
#include "kernels/winograd_tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd.cc"
#include <hwy/foreach_target.h>

#include "kernels/finisher-inl.h"
#include "kernels/tiles-inl.h"
#include "kernels/winograd_guard-inl.h"
#include "kernels/winograd_integers-inl.h"
#include "kernels/winograd_transforms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kMostPoints = 36;
constexpr int64_t kMostResults = 16;
// The size of a batch, in groups of as many tiles as the microkernel has rows. With fewer, loading
// the weights is the bottleneck.
constexpr int64_t kFewestGroups = 3;
constexpr int64_t kMostGroups = 12;
// Padding that avoids cache-set conflicts between streams that are accessed together.
constexpr int64_t kGap = 16;

// Each batch of tiles goes through the input transform, the products and the output transform while
// it is in the second-level cache. Transformed ("spread") inputs are [point][tile][layer][channel],
// and one panel's products [point][tile][column].
class Convolution {
 public:
  Convolution(Winograd scheme, const WinogradOperands& operands, const Epilogue& epilogue)
      : image_(operands.image),
        plain_(operands.plain),
        weights_(operands.weights.spread),
        gains_(operands.weights.gains),
        epilogue_(epilogue),
        tiling_(scheme, operands.window),
        layers_(tiling_.layers()),
        inputs_(image_.shape().back()),
        depth_(std::ssize(layers_) * inputs_),
        steps_(plain_.is_integer() ? divide_up(depth_, 2) : depth_),
        rounding_{kInt16Rows, depth_},
        outputs_(plain_.columns),
        points_(tiling_.all(&TileAxis::points)),
        zero_point_(operands.zero_point),
        padding_(Tensor::empty(image_.dtype(), {inputs_})) {
    std::memset(padding_.mutable_data(), zero_point_, padding_.bytes());
    const auto adopt = [&]<class Transforms>(Transforms) {
      spread_ = Transforms::spread;
      gather_ = Transforms::gather;
    };
    plain_.reads_codes() ? adopt(IntegerTileTransform{}) : visit_scheme(scheme, adopt);
    if (gains_.empty()) return;
    visit_scheme(scheme, [&]<class Down, class Across>(TileTransform<Down, Across>) {
      guard_ = TileGuard<Down, Across>::unsafe_results;
    });
  }

  // For batches of `room` tiles.
  void lay_out(int64_t room) {
    tile_stride_ = (plain_.is_integer() ? round_up(steps_, kLanes) : float_length()) +
                   (steps_ % 256 == 0 ? kGap : 0);
    spread_stride_ = (room * tile_stride_) | kGap;
    product_stride_ = ((room + 1) * kPanelWidth) + kGap;
  }

  bool run(ThreadPool& pool) {
    constexpr int64_t kSpreadElements = 64 << 10;
    const int64_t tiles = image_.shape()[0] * tiling_.all(&TileAxis::tiles);
    const int64_t panels = divide_up(outputs_, kPanelWidth);
    const int64_t groups = divide_up(tiles, kTileRows);
    const int64_t most =
        std::clamp<int64_t>(kSpreadElements / (points_ * (steps_ + kPanelWidth) * kTileRows),
                            kFewestGroups, kMostGroups * 2 / 3);
    // With enough batches, each thread takes whole ones. Otherwise threads split the panels and
    // each transforms all the inputs, which is faster than reading them from another core's cache.
    const int64_t parts = std::clamp<int64_t>(kFewestGroups * pool.size() / groups, 1,
                                              std::min<int64_t>(panels, pool.size()));
    const int64_t teams = pool.size() / parts;
    const int64_t batches = std::min(
        groups, teams * std::max<int64_t>(1, (groups + (teams * most / 2)) / (teams * most)));
    const int64_t room = divide_up(groups, batches) * kTileRows;
    lay_out(room);
    const Scratch spread(4 * points_ * spread_stride_, pool);
    const Scratch products(4 * points_ * product_stride_, pool);
    // Where tiles are rounded: the scales of a batch, and then one tile in fp32.
    const int64_t scale_count = round_up(room * points_, kLanes);
    const Scratch rounded(plain_.rounds_rows() ? 4 * (scale_count + (points_ * float_stride())) : 0,
                          pool);
    const auto floats = [](std::byte* bytes) { return reinterpret_cast<float*>(bytes); };
    const int64_t panel_cost = room * points_ * steps_ * kPanelVectors / 8;
    const bool is_large = image_.bytes() > second_level_cache_bytes();
    std::atomic<bool> finite = true;
    std::vector<std::vector<Place>> unsafe(guard_ ? pool.size() : 0);
    pool.run(batches * parts, panels / parts * panel_cost, [&](int64_t task, int thread) {
      const int64_t batch = task % batches;
      const int64_t part = task / batches;
      const int64_t first = groups * batch / batches * kTileRows;
      const int64_t count = std::min(tiles, groups * (batch + 1) / batches * kTileRows) - first;
      float* const inputs = floats(spread.of(thread));
      float* const sums = floats(products.of(thread));
      float* const scales = plain_.rounds_rows() ? floats(rounded.of(thread)) : nullptr;
      Place corners[2 * kMostGroups * kTileRows];
      const int64_t upcoming = is_large ? std::min(count, tiles - first - count) : 0;
      find_corners(first, count + upcoming, corners);
      for (int64_t i = 0; i < count; ++i) {
        const bool guards = guard_ && (parts == 1 || i % parts == part);
        float* const tile = inputs + (i * tile_stride_);
        const uint32_t faint = scales ? spread_and_round(corners[i], guards, scales + scale_count,
                                                         tile, scales + (i * points_))
                                      : spread_layers(corners[i], guards, tile, spread_stride_);
        if (faint != 0) add_results(corners[i], faint, unsafe[thread]);
      }
      const Place* next = corners + count;
      for (int64_t panel = panels * part / parts; panel < panels * (part + 1) / parts; ++panel) {
        const int64_t column = panel * kPanelWidth;
        const int64_t columns = std::min(kPanelWidth, outputs_ - column);
        const Finisher finisher(epilogue_, result_rows(), column, columns, plain_.column_sums,
                                zero_point_, 0, tiling_.axes[2].dilation);
        // Memory is idle during the products, so they ask for what is needed next, a tile at a
        // time.
        const Place* own = corners;
        multiply(inputs, scales, count, column, sums, [&] {
          if (own < corners + count) {
            for_each_line(*own++,
                          [&](int64_t, int64_t row, int64_t pixels)
                              __attribute__((always_inline)) { finisher.prefetch(row, pixels); });
          }
          if (next < corners + count + upcoming) prefetch_inputs(*next++);
        });
        if (!finish(sums, std::span(corners, count), round_up(columns, kLanes), finisher))
          finite = false;
      }
    });
    std::vector<Place> places;
    for (const auto& found : unsafe) places.insert(places.end(), found.begin(), found.end());
    // Extremes include the first results too, which matters only where all else is exact.
    if (!finite || (epilogue_.image_extremes && !places.empty() && !plain_.rounds_rows()))
      return false;
    if (!places.empty()) redo_directly(places, pool);
    return true;
  }

 private:
  // A result.
  struct Place {
    int64_t image;
    Triple at;
  };

  // The first results of some tiles.
  void find_corners(int64_t first, int64_t count, Place* corners) const {
    const Triple tiles = tiling_.each(&TileAxis::tiles);
    const int64_t line = first / tiles[2];
    int64_t image = line / tiles[1] / tiles[0];
    Triple tile{line / tiles[1] % tiles[0], line % tiles[1], first % tiles[2]};
    for (Place& corner : std::span(corners, count)) {
      corner.image = image;
      for (int i = 0; i < 3; ++i) corner.at[i] = tiling_.axes[i].first_result(tile[i]);
      int axis = 2;
      for (; axis >= 0 && ++tile[axis] == tiles[axis]; --axis) tile[axis] = 0;
      if (axis < 0) ++image;
    }
  }

  int64_t number_of(const Place& result) const {
    int64_t number = result.image;
    for (int i = 0; i < 3; ++i) number = (number * tiling_.axes[i].output) + result.at[i];
    return number;
  }

  int64_t result_rows() const { return image_.shape()[0] * tiling_.all(&TileAxis::output); }

  // Visits the inputs of a box of `sizes` that starts at `taps` of the window of `result`.
  template <class Visit>
  HWY_INLINE void for_each_pixel(const Place& result, const Triple& taps, const Triple& sizes,
                                 const Visit& visit) const {
    const auto& [deep, down, across] = tiling_.axes;
    Triple first;
    for (int i = 0; i < 3; ++i) {
      const TileAxis& axis = tiling_.axes[i];
      first[i] = (result.at[i] * axis.stride) + (taps[i] * axis.dilation) - axis.before;
    }
    const int64_t bytes = pixel_bytes_;
    const int64_t step = across.dilation;
    const std::byte* const image = image_.data();
    const std::byte* const padding = padding_.data();
    for (int64_t i = 0, z = first[0]; i < sizes[0]; ++i, z += deep.dilation) {
      for (int64_t j = 0, y = first[1]; j < sizes[1]; ++j, y += down.dilation) {
        const bool is_inside = z >= 0 && z < deep.input && y >= 0 && y < down.input;
        const int64_t width = is_inside ? across.input : 0;
        const int64_t line = ((((result.image * deep.input) + z) * down.input) + y) * across.input;
        for (int64_t x = first[2], end = x + (sizes[2] * step); x < end; x += step)
          visit(x >= 0 && x < width ? image + ((line + x) * bytes) : padding);
      }
    }
  }

  // Each layer is written in whole vectors, over what the one before has left past its end.
  int64_t float_length() const {
    return round_up(depth_ - inputs_, kLanes) + round_up(inputs_, kLanes);
  }
  int64_t float_stride() const { return float_length() | kGap; }

  // If it `guards`, returns a bit for each result that must be computed directly.
  uint32_t spread_layers(const Place& corner, bool guards, float* to, int64_t stride) const {
    // Of a tile's largest input to a window's. Rounded tiles have fewer digits to lose.
    const float ratio = plain_.rounds_rows() ? 5 : 32;
    uint32_t faint = 0;
    for (size_t i = 0; i < layers_.size();
         ++i, to += plain_.reads_codes() ? inputs_ / 2 : inputs_) {
      const void* pixels[kMostPoints];
      const void** next = pixels;
      for_each_pixel(corner, layers_[i].first_taps, tiling_.each(&TileAxis::points),
                     [&](const void* pixel) { *next++ = pixel; });
      if (guards) faint |= guard_(pixels, inputs_, gains_[i].data<float>(), ratio);
      spread_(pixels, inputs_, to, stride);
    }
    return faint;
  }

  uint32_t spread_and_round(const Place& corner, bool guards, float* scratch, float* to,
                            float* scales) const {
    const uint32_t faint = spread_layers(corner, guards, scratch, float_stride());
    rounding_.round({.data = scratch, .rows = points_, .row_stride = float_stride()},
                    reinterpret_cast<std::byte*>(to), 4 * spread_stride_, scales, nullptr);
    return faint;
  }

  // Those of a tile's results that have their bits set, and exist.
  void add_results(const Place& corner, uint32_t bits, std::vector<Place>& places) const {
    for (; bits != 0; bits &= bits - 1) {
      Place place = corner;
      bool exists = true;
      int64_t rest = std::countr_zero(bits);
      for (int i = 2; i >= 0; --i) {
        const TileAxis& axis = tiling_.axes[i];
        place.at[i] += rest % axis.results * axis.dilation;
        exists &= place.at[i] < axis.output;
        rest /= axis.results;
      }
      if (exists) places.push_back(place);
    }
  }

  // With the plain product, in which a row's sums do not depend on the rows beside it.
  void redo_directly(std::span<const Place> places, ThreadPool& pool) const {
    constexpr int64_t kRows = 8 * kTileRows;
    const int64_t depth = tiling_.all(&TileAxis::taps) * inputs_;
    std::vector<int64_t> segments(plain_.segments);
    for (int64_t i = 0; i < plain_.segments; ++i) segments[i] = i * plain_.segment_length;
    const Scratch scratch(4 * kRows * (depth + outputs_), pool);
    const int64_t cost = kRows * depth * outputs_ / 64;
    pool.run(divide_up(std::ssize(places), kRows), cost, [&](int64_t task, int thread) {
      const int64_t count = std::min(kRows, std::ssize(places) - (task * kRows));
      const std::span<const Place> own = places.subspan(task * kRows, count);
      auto* const patches = reinterpret_cast<float*>(scratch.of(thread));
      float* const sums = patches + (kRows * depth);
      float* to = patches;
      for (const Place& place : own) {
        for_each_pixel(place, {}, tiling_.each(&TileAxis::taps), [&](const void* pixel) {
          to = std::copy_n(static_cast<const float*>(pixel), inputs_, to);
        });
      }
      kernels::multiply({.data = patches,
                         .rows = count,
                         .row_stride = depth,
                         .segments = segments,
                         .in_order = true},
                        plain_, {.result = sums, .result_stride = outputs_});
      finish_directly(sums, own);
    });
  }

  void finish_directly(const float* sums, std::span<const Place> places) const {
    for (int64_t column = 0; column < outputs_; column += kPanelWidth) {
      const int64_t columns = std::min(kPanelWidth, outputs_ - column);
      const Finisher finisher(epilogue_, result_rows(), column, columns);
      HWY_ALIGN float row[kPanelWidth] = {};
      for (int64_t i = 0; i < std::ssize(places); ++i) {
        std::copy_n(sums + (i * outputs_) + column, columns, row);
        finisher.finish(row, kPanelWidth, number_of(places[i]), 1);
      }
    }
  }

  // Turns one point's integer sums into floats.
  void scale_sums(float* sums, int64_t count, int64_t width, const float* of_tiles,
                  const float* of_columns) const {
    for (int64_t i = 0; i < width; i += kLanes) {
      const VF of_column = load(of_columns + i);
      for (int64_t row = 0; row < count; ++row) {
        float* sum = sums + (row * width) + i;
        const VF exact = hn::ConvertTo(kF, hn::BitCast(kI, load(sum)));
        store(hn::Mul(hn::Mul(exact, of_column), splat(of_tiles[row * points_])), sum);
      }
    }
  }

  // Rounded tiles have `scales`, [tile][point], and their weights have a row of them at each point.
  void multiply(const float* spread, const float* scales, int64_t count, int64_t column,
                float* sums, FunctionRef<void()> between_kernels) const {
    const int64_t width = round_up(std::min(kPanelWidth, outputs_ - column), kLanes);
    const int64_t stored_steps = steps_ + (scales ? 1 : 0);
    const int64_t bytes = 4 * stored_steps * width;
    const TileKernels& kernels = plain_.is_integer() ? pair_tiles(width) : float_tiles(width);
    const std::byte* starts[(kMostGroups * kTileRows) + 1];
    Tile tile{.segment_steps = steps_, .steps = steps_};
    tile.weights = weights_.data() + (4 * column * points_ * stored_steps);
    for (int64_t i = 0; i <= count; ++i) {
      starts[i] =
          reinterpret_cast<const std::byte*>(spread + (std::min(i, count - 1) * tile_stride_));
    }
    for (int64_t point = 0; point < points_; ++point, tile.weights += bytes) {
      const int64_t offset = point * spread_stride_;
      const int64_t in_elements = plain_.is_integer() ? 2 * offset : offset;
      tile.segment = &in_elements;
      Lookahead lookahead(tile.weights + bytes, 4 * width, divide_up(count, kernels.most_rows));
      for (int64_t row = 0, height = 0; row < count; row += height) {
        height = kernels.next_rows(count - row);
        tile.rows = starts + row;
        tile.sums = sums + (point * product_stride_) + (row * width);
        lookahead.assign(tile, starts[row + height - 1] + (4 * (offset + tile_stride_)));
        between_kernels();
        kernels[height](tile);
      }
      if (!scales) continue;
      scale_sums(sums + (point * product_stride_), count, width, scales + point,
                 reinterpret_cast<const float*>(tile.weights) + (steps_ * width));
    }
  }

  // Those that the tiles before it have not read. GCC drops a call that only prefetches.
  HWY_INLINE void prefetch_inputs(const Place& corner) const {
    Triple last_taps = tiling_.each(&TileAxis::taps);
    for (int64_t& tap : last_taps) --tap;
    for_each_pixel(corner, last_taps, tiling_.each(&TileAxis::results),
                   [&](const std::byte* pixel) __attribute__((always_inline)) {
                     for (int64_t i = 0; i < pixel_bytes_; i += 64)
                       __builtin_prefetch(pixel + i, 0, 2);
                   });
  }

  // Calls `visit(place in the tile, row of the result, pixels)` for each line of a tile's results.
  template <class Visit>
  HWY_INLINE void for_each_line(const Place& corner, const Visit& visit) const {
    const auto& [deep, down, across] = tiling_.axes;
    const int64_t first = number_of(corner);
    const int64_t pixels = across.results_from(corner.at[2]);
    const int64_t lines = pixels > 0 ? down.results_from(corner.at[1]) : 0;
    const int64_t planes = deep.results_from(corner.at[0]);
    for (int64_t z = 0; z < planes; ++z) {
      for (int64_t y = 0; y < lines; ++y) {
        visit(((z * down.results) + y) * across.results,
              first + (((z * deep.dilation * down.output) + (y * down.dilation)) * across.output),
              pixels);
      }
    }
  }

  bool finish(const float* products, std::span<const Place> corners, int64_t width,
              const Finisher& finisher) const {
    HWY_ALIGN float sums[kMostResults * kPanelWidth];
    bool finite = true;
    for (const Place& corner : corners) {
      finite &= gather_(products, product_stride_, width, sums);
      for_each_line(corner, [&](int64_t place, int64_t row, int64_t pixels) {
        finisher.finish(sums + (place * width), width, row, pixels);
      });
      products += width;
    }
    return finite;
  }

  const Tensor& image_;
  const Panels& plain_;
  const Tensor& weights_;
  std::span<const Tensor> gains_;
  const Epilogue& epilogue_;
  Tiling tiling_;
  std::vector<Layer> layers_;
  int64_t inputs_;
  // The channels of all layers.
  int64_t depth_;
  int64_t steps_;
  RowRounding rounding_;
  int64_t outputs_;
  int64_t points_;
  int32_t zero_point_;
  Tensor padding_;
  int64_t pixel_bytes_ = padding_.bytes();
  void (*spread_)(const void* const*, int64_t, float*, int64_t) = nullptr;
  bool (*gather_)(const float*, int64_t, int64_t, float*) = nullptr;
  uint32_t (*guard_)(const void* const*, int64_t, const float*, float) = nullptr;
  int64_t tile_stride_ = 0;
  int64_t spread_stride_ = 0;
  int64_t product_stride_ = 0;
};

}  // namespace

bool run_winograd(Winograd scheme, const WinogradOperands& operands, const Epilogue& epilogue,
                  ThreadPool& pool) {
  return Convolution(scheme, operands, epilogue).run(pool);
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(run_winograd);

bool winograd_convolve(Winograd scheme, const WinogradOperands& operands, const Epilogue& epilogue,
                       ThreadPool& pool) {
  return NARROWCAST_DISPATCH(run_winograd)(scheme, operands, epilogue, pool);
}

}  // namespace narrowcast::kernels
#endif
