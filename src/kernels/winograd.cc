#include "kernels/winograd.h"

#include <atomic>
#include <bit>
#include <vector>

#include "base/arithmetic.h"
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

template <class Visitor>
auto visit_scheme(Winograd scheme, const Visitor& visit) {
  using Point = Transform<1, 1>;
  switch (scheme) {
    case Winograd::k3x3By4x4:
      return visit(TileTransform<Transform<6, 3>, Transform<6, 3>>{});
    case Winograd::k3x3By2x2:
      return visit(TileTransform<Transform<4, 3>, Transform<4, 3>>{});
    case Winograd::k3By4:
      return visit(TileTransform<Point, Transform<6, 3>>{});
    case Winograd::k5By4:
      return visit(TileTransform<Point, Transform<8, 5>>{});
    default:
      return visit(TileTransform<Point, Transform<8, 7>>{});
  }
}

// Each batch of tiles goes through the input transform, the products and the output transform while
// it is in the second-level cache. Transformed ("spread") inputs are [point][tile][channel], and
// one panel's products [point][tile][column].
class Convolution {
 public:
  Convolution(Winograd scheme, const WinogradOperands& operands, const Epilogue& epilogue)
      : image_(operands.image),
        plain_(operands.plain),
        weights_(operands.weights),
        gains_(operands.gains),
        epilogue_(epilogue),
        axes_(tiling(scheme, operands.window)),
        inputs_(image_.shape().back()),
        steps_(plain_.is_integer() ? divide_up(inputs_, 2) : inputs_),
        rounding_{kInt16Rows, inputs_},
        outputs_(plain_.columns),
        points_(axes_[0].points * axes_[1].points),
        zero_point_(operands.zero_point),
        padding_(Tensor::empty(image_.dtype(), {inputs_})) {
    std::memset(padding_.mutable_data(), zero_point_, padding_.bytes());
    const auto adopt = [&]<class Transforms>(Transforms) {
      spread_ = Transforms::spread;
      gather_ = Transforms::gather;
    };
    plain_.reads_codes() ? adopt(IntegerTileTransform{}) : visit_scheme(scheme, adopt);
    if (!gains_) return;
    visit_scheme(scheme, [&]<class Down, class Across>(TileTransform<Down, Across>) {
      guard_ = TileGuard<Down, Across>::unsafe_results;
    });
  }

  bool run(ThreadPool& pool) {
    constexpr int64_t kSpreadElements = 64 << 10;
    const int64_t tiles = image_.shape()[0] * axes_[0].tiles * axes_[1].tiles;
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
    tile_stride_ = round_up(steps_, kLanes) + (steps_ % 256 == 0 ? kGap : 0);
    spread_stride_ = (room * tile_stride_) | kGap;
    product_stride_ = ((room + 1) * kPanelWidth) + kGap;
    const Scratch spread(4 * points_ * spread_stride_, pool);
    const Scratch products(4 * points_ * product_stride_, pool);
    // Where tiles are rounded: the scales of a batch, and then one tile in fp32.
    const int64_t scale_count = round_up(room * points_, kLanes);
    const Scratch rounded(plain_.rounds_rows() ? 4 * (scale_count + (points_ * float_stride())) : 0,
                          pool);
    const auto floats = [](std::byte* bytes) { return reinterpret_cast<float*>(bytes); };
    const int64_t panel_cost = room * points_ * steps_ * kPanelVectors / 8;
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
      for (int64_t i = 0; i < count; ++i) {
        const Place corner = place_of(first + i);
        const void* pixels[kMostPoints];
        find_pixels(corner, axes_[0].points, axes_[1].points, pixels);
        if (guard_ && (parts == 1 || i % parts == part)) add_unsafe(corner, pixels, unsafe[thread]);
        float* const tile = inputs + (i * tile_stride_);
        if (scales) {
          spread_and_round(pixels, scales + scale_count, tile, scales + (i * points_));
        } else {
          spread_(pixels, inputs_, tile, spread_stride_);
        }
      }
      for (int64_t panel = panels * part / parts; panel < panels * (part + 1) / parts; ++panel) {
        multiply(inputs, scales, count, panel * kPanelWidth, sums);
        if (!finish(sums, first, count, panel * kPanelWidth)) finite = false;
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
  struct Place {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  Place place_of(int64_t tile) const {
    const auto& [down, across] = axes_;
    const int64_t row = tile / across.tiles;
    return {row / down.tiles, row % down.tiles * down.results,
            tile % across.tiles * across.results};
  }

  int64_t number_of(Place result) const {
    return (((result.image * axes_[0].output) + result.y) * axes_[1].output) + result.x;
  }

  // The inputs of a rectangle that starts where the window of `result` does.
  void find_pixels(Place result, int64_t height, int64_t width, const void** pixel) const {
    const auto& [down, across] = axes_;
    const auto [image, top, left] = result;
    const int64_t pixel_bytes = padding_.bytes();
    for (int64_t y = top - down.before; y < top - down.before + height; ++y) {
      for (int64_t x = left - across.before; x < left - across.before + width; ++x) {
        const bool inside = y >= 0 && y < down.input && x >= 0 && x < across.input;
        const int64_t index = (((image * down.input) + y) * across.input) + x;
        *pixel++ = inside ? image_.data() + (index * pixel_bytes) : padding_.data();
      }
    }
  }

  int64_t float_stride() const { return round_up(inputs_, kLanes) | kGap; }

  void spread_and_round(const void* const* pixels, float* scratch, float* to, float* scales) const {
    spread_(pixels, inputs_, scratch, float_stride());
    rounding_.round({.data = scratch, .rows = points_, .row_stride = float_stride()},
                    reinterpret_cast<std::byte*>(to), 4 * spread_stride_, scales, nullptr);
  }

  void add_unsafe(Place corner, const void* const* pixels, std::vector<Place>& unsafe) const {
    const auto& [down, across] = axes_;
    // Of a tile's largest input to a window's. Rounded tiles have fewer digits to lose.
    const float ratio = plain_.rounds_rows() ? 5 : 32;
    for (uint32_t bits = guard_(pixels, inputs_, gains_.data<float>(), ratio); bits;
         bits &= bits - 1) {
      const int result = std::countr_zero(bits);
      const Place place{corner.image, corner.y + (result / across.results),
                        corner.x + (result % across.results)};
      if (place.y < down.output && place.x < across.output) unsafe.push_back(place);
    }
  }

  // With the plain product, in which a row's sums do not depend on the rows beside it.
  void redo_directly(std::span<const Place> places, ThreadPool& pool) const {
    constexpr int64_t kRows = 8 * kTileRows;
    const auto& [down, across] = axes_;
    const int64_t height = down.points + 1 - down.results;
    const int64_t width = across.points + 1 - across.results;
    const int64_t depth = height * width * inputs_;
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
        const void* pixels[kMostPoints];
        find_pixels(place, height, width, pixels);
        for (const void* pixel : std::span(pixels, height * width)) {
          to = std::copy_n(static_cast<const float*>(pixel), inputs_, to);
        }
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
    const int64_t rows = image_.shape()[0] * axes_[0].output * axes_[1].output;
    for (int64_t column = 0; column < outputs_; column += kPanelWidth) {
      const int64_t columns = std::min(kPanelWidth, outputs_ - column);
      const Finisher finisher(epilogue_, rows, column, columns);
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
                float* sums) const {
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
        kernels[height](tile);
      }
      if (!scales) continue;
      scale_sums(sums + (point * product_stride_), count, width, scales + point,
                 reinterpret_cast<const float*>(tile.weights) + (steps_ * width));
    }
  }

  bool finish(const float* products, int64_t first, int64_t count, int64_t column) const {
    const auto& [down, across] = axes_;
    const int64_t columns = std::min(kPanelWidth, outputs_ - column);
    const int64_t width = round_up(columns, kLanes);
    const Finisher finisher(epilogue_, image_.shape()[0] * down.output * across.output, column,
                            columns, plain_.column_sums, zero_point_);
    HWY_ALIGN float sums[kMostResults * kPanelWidth];
    bool finite = true;
    for (int64_t i = 0; i < count; ++i) {
      const auto [image, y, x] = place_of(first + i);
      const int64_t pixel = number_of({image, y, x});
      const int64_t lines = std::min(down.results, down.output - y);
      const int64_t pixels = std::min(across.results, across.output - x);
      for (int64_t line = 0; line < lines; ++line) {
        finisher.prefetch(pixel + (line * across.output), pixels);
      }
      finite &= gather_(products + (i * width), product_stride_, width, sums);
      for (int64_t line = 0; line < lines; ++line) {
        finisher.finish(sums + (line * across.results * width), width,
                        pixel + (line * across.output), pixels);
      }
    }
    return finite;
  }

  const Tensor& image_;
  const Panels& plain_;
  const Tensor& weights_;
  const Tensor& gains_;
  const Epilogue& epilogue_;
  std::array<TileAxis, 2> axes_;
  int64_t inputs_;
  int64_t steps_;
  RowRounding rounding_;
  int64_t outputs_;
  int64_t points_;
  int32_t zero_point_;
  Tensor padding_;
  void (*spread_)(const void* const*, int64_t, float*, int64_t) = nullptr;
  bool (*gather_)(const float*, int64_t, int64_t, float*) = nullptr;
  uint32_t (*guard_)(const void* const*, int64_t, const float*, float) = nullptr;
  int64_t tile_stride_ = 0;
  int64_t spread_stride_ = 0;
  int64_t product_stride_ = 0;
};

}  // namespace

// [panel][point][step][column], from [panel][tap][step][column].
Tensor spread_weights(Winograd scheme, const Panels& plain, ThreadPool& pool) {
  const auto by_panels = [&](int64_t per_column, const auto& spread) {
    Tensor result = Tensor::empty(DType::kF32, {round_up(plain.columns, kLanes) * per_column});
    pool.run(divide_up(plain.columns, kPanelWidth), 16 * per_column, [&](int64_t panel, int) {
      const int64_t column = panel * kPanelWidth;
      spread(plain.data + plain.offset_of(column),
             round_up(std::min(kPanelWidth, plain.columns - column), kLanes),
             result.mutable_data<float>() + (column * per_column));
    });
    return result;
  };
  if (plain.is_integer()) {
    const int64_t steps = plain.steps() / 9;
    return by_panels(2 * steps * IntegerTileTransform::kPoints,
                     [&](const void* taps, int64_t width, void* to) {
                       IntegerTileTransform::spread_taps(static_cast<const int32_t*>(taps), steps,
                                                         width, static_cast<int32_t*>(to));
                     });
  }
  return visit_scheme(scheme, [&]<class Transforms>(Transforms) {
    const int64_t steps = plain.steps() / Transforms::kTaps;
    return by_panels(steps * Transforms::kPoints, [&](const void* taps, int64_t width, float* to) {
      visit_weight_type(plain.dtype, [&]<class Weight>() {
        Transforms::spread_taps(static_cast<const Weight*>(taps), steps * width, to);
      });
    });
  });
}

Tensor spread_and_round_weights(Winograd scheme, const Panels& floats, ThreadPool& pool) {
  return visit_scheme(scheme, [&]<class Transforms>(Transforms) {
    const int64_t inputs = floats.steps() / Transforms::kTaps;
    const int64_t point_cells = divide_up(inputs, 2) + 1;
    const int64_t per_column = Transforms::kPoints * point_cells;
    Tensor result = Tensor::empty(DType::kI32, {round_up(floats.columns, kLanes) * per_column});
    const Scratch scratch(4 * Transforms::kPoints * inputs * kPanelWidth, pool);
    pool.run(
        divide_up(floats.columns, kPanelWidth), 64 * per_column, [&](int64_t panel, int thread) {
          const int64_t column = panel * kPanelWidth;
          const int64_t width = round_up(std::min(kPanelWidth, floats.columns - column), kLanes);
          auto* spread = reinterpret_cast<float*>(scratch.of(thread));
          Transforms::spread_taps(
              reinterpret_cast<const float*>(floats.data + floats.offset_of(column)),
              inputs * width, spread);
          for (int64_t point = 0; point < Transforms::kPoints; ++point) {
            round_columns(spread + (point * inputs * width), inputs, width,
                          result.mutable_data() +
                              (4 * ((column * per_column) + (point * point_cells * width))));
          }
        });
    return result;
  });
}

bool run_winograd(Winograd scheme, const WinogradOperands& operands, const Epilogue& epilogue,
                  ThreadPool& pool) {
  return Convolution(scheme, operands, epilogue).run(pool);
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::kernels {

HWY_EXPORT(spread_weights);
HWY_EXPORT(spread_and_round_weights);
HWY_EXPORT(run_winograd);

Tensor winograd_weights(Winograd scheme, const Panels& plain, ThreadPool& pool) {
  return HWY_DYNAMIC_DISPATCH(spread_weights)(scheme, plain, pool);
}

Tensor rounded_winograd_weights(Winograd scheme, const Panels& floats, ThreadPool& pool) {
  return HWY_DYNAMIC_DISPATCH(spread_and_round_weights)(scheme, floats, pool);
}

bool winograd_convolve(Winograd scheme, const WinogradOperands& operands, const Epilogue& epilogue,
                       ThreadPool& pool) {
  return HWY_DYNAMIC_DISPATCH(run_winograd)(scheme, operands, epilogue, pool);
}

}  // namespace narrowcast::kernels
#endif
