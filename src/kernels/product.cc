#include "kernels/product.h"

#include "base/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/product.cc"
#include <hwy/foreach_target.h>

#include "kernels/blocks-inl.h"
#include "kernels/epilogue-inl.h"
#include "kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

// A task is a block of rows times one panel. It goes through the panel in slices, each of which
// stays in cache for all of the block's tiles.
constexpr int64_t kMostBlockRows = 24 * kTileRows;
constexpr int64_t kSliceSteps = 512;
constexpr int64_t kWidenedSliceSteps = Panels::kLongestBlock;

template <class Visitor>
auto visit_weight_type(DType dtype, const Visitor& visitor) {
  if (dtype == DType::kF16) return visitor.template operator()<hwy::float16_t>();
  if (dtype == DType::kBF16) return visitor.template operator()<hwy::bfloat16_t>();
  if (dtype == DType::kI8) return visitor.template operator()<int8_t>();
  return visitor.template operator()<float>();
}

class Product {
 public:
  Product(const Patches& rows, const Panels& weights, const Epilogue& epilogue, int threads)
      : rows_(rows),
        weights_(weights),
        epilogue_(epilogue),
        panels_per_group_(divide_up(weights.columns, kPanelWidth)),
        panels_(weights.groups * panels_per_group_),
        group_bytes_(weights.group_bytes()),
        element_bytes_(size_of(rows.dtype)),
        single_row_(rows.rows == 1 && weights.scheme == Scheme::kFloat),
        widens_(weights.cell_bytes() < 4 && !single_row_) {
    const int64_t tiles = divide_up(rows.rows, kTileRows);
    blocks_ = divide_up(rows.rows, kMostBlockRows);
    // Threads share out the rows, unless reading all weights would cost each more than reading
    // all rows. Sharing rows also leaves a thread's results in its cache for the next product.
    const int64_t row_bytes = rows.rows * weights.steps() * 4 / weights.segments;
    by_panel_ = weights.groups * group_bytes_ > 2 * row_bytes && panels_ >= threads;
    if (!by_panel_) blocks_ = std::min(round_up(blocks_, threads), tiles);
    tiles_ = tiles;
    const int64_t slice = widens_ ? kWidenedSliceSteps : kSliceSteps;
    const int64_t slices =
        single_row_ ? 1 : std::max<int64_t>(1, divide_up(weights.steps(), slice));
    slice_steps_ =
        round_up(divide_up(weights.steps(), slices), std::max<int64_t>(weights.block, 1));
  }

  int64_t tasks() const { return blocks_ * panels_; }

  int64_t task_cost() const {
    const int64_t rows = std::max<int64_t>(rows_.rows / blocks_, kTileRows);
    return rows * (weights_.steps() + 16) * kPanelVectors / 8;
  }

  void run(int64_t task) const {
    const int64_t block = by_panel_ ? task % blocks_ : task / panels_;
    const int64_t panel = by_panel_ ? task / blocks_ : task % panels_;
    const int64_t first_row = tiles_ * block / blocks_ * kTileRows;
    const int64_t end_row = std::min(rows_.rows, tiles_ * (block + 1) / blocks_ * kTileRows);
    const int64_t group = panel / panels_per_group_;
    const int64_t column = panel % panels_per_group_ * kPanelWidth;
    const int64_t columns = std::min(kPanelWidth, weights_.columns - column);
    const int64_t width = round_up(columns, kLanes);
    const int64_t steps = weights_.steps();
    const int64_t start =
        weights_.scheme == Scheme::kDepthwise ? column : group * weights_.segment_length;
    const std::byte* data = static_cast<const std::byte*>(rows_.data) + (start * element_bytes_);
    const std::byte* packed =
        weights_.data + (group * group_bytes_) + (column * weights_.column_bytes(steps));
    const Finisher finisher(epilogue_, (group * weights_.columns) + column, columns,
                            weights_.column_sums, rows_.zero_point);

    HWY_ALIGN float sums[kMostBlockRows * kPanelWidth];
    HWY_ALIGN float widened[kWidenedSliceSteps * kPanelWidth];
    Tile tile{.segment_steps = weights_.segment_steps(), .zero_point = rows_.zero_point};
    int64_t step = 0;
    do {
      tile.steps = std::min(slice_steps_, steps - step);
      tile.segment = rows_.segments.data() + (step == 0 ? 0 : step / tile.segment_steps);
      tile.place = step == 0 ? 0 : step % tile.segment_steps;
      tile.accumulate = step > 0;
      tile.weights = widens_ ? widen(packed, tile.steps, width, widened) : packed;
      const int64_t slice_bytes = width * weights_.column_bytes(tile.steps);
      packed += slice_bytes;
      step += tile.steps;
      int64_t fetched = 0;
      for (int64_t row = first_row; row < end_row; row += kTileRows) {
        const int64_t count = std::min<int64_t>(kTileRows, end_row - row);
        for (int64_t i = 0; i < kTileRows; ++i) {
          tile.rows[i] = data + (rows_.row_offset(row + std::min(i, count - 1)) * element_bytes_);
        }
        tile.sums = slice_steps_ == steps ? sums : sums + ((row - first_row) * width);
        tile.upcoming = fetched < slice_bytes ? packed + fetched : tile.weights;
        fetched += tile.steps * width * 4 / kPanelVectors;
        multiply(tile, count, columns, width);
        if (step == steps) finisher.finish(tile.sums, width, row, count);
      }
    } while (step < steps);
  }

 private:
  const std::byte* widen(const std::byte* packed, int64_t steps, int64_t width, float* to) const {
    if (weights_.block > 0) {
      (is_nibble(weights_.dtype) ? widen_blocks<true> : widen_blocks<false>)(packed, weights_.block,
                                                                             steps, width, to);
    } else {
      visit_weight_type(weights_.dtype, [=]<class Weight>() HWY_ATTR {
        const auto* from = reinterpret_cast<const Weight*>(packed);
        for (int64_t i = 0; i < steps * width; i += kLanes) store(load_as_float(from + i), to + i);
      });
    }
    return reinterpret_cast<const std::byte*>(to);
  }

  HWY_INLINE void multiply(const Tile& tile, int64_t rows, int64_t columns, int64_t width) const {
    const int64_t vectors = width / kLanes;
    if (single_row_ && weights_.block > 0) {
      (is_nibble(weights_.dtype) ? multiply_row_by_blocks<true>
                                 : multiply_row_by_blocks<false>)(tile, weights_.block, vectors);
    } else if (single_row_) {
      visit_weight_type(weights_.dtype, [&]<class Weight>() HWY_ATTR {
        return row_kernel<Weight>(vectors, rows_.in_order);
      })(tile);
    } else if (weights_.scheme == Scheme::kFloat) {
      tile_kernel<FloatStep>(rows, vectors)(tile);
    } else if (weights_.scheme == Scheme::kSmallInteger) {
      tile_kernel<IntegerStep<true>>(rows, vectors)(tile);
    } else if (weights_.scheme == Scheme::kInteger) {
      tile_kernel<IntegerStep<false>>(rows, vectors)(tile);
    } else if (rows_.dtype == DType::kU8) {
      multiply_depthwise<uint8_t>(tile, columns, width);
    } else {
      multiply_depthwise<float>(tile, columns, width);
    }
  }

  const Patches& rows_;
  const Panels& weights_;
  const Epilogue& epilogue_;
  int64_t panels_per_group_;
  int64_t panels_;
  int64_t group_bytes_;
  int64_t element_bytes_;
  bool single_row_;
  bool widens_;
  bool by_panel_ = false;
  int64_t tiles_ = 0;
  int64_t blocks_ = 0;
  int64_t slice_steps_ = 0;
};

}  // namespace

PanelSize target_panel_size() { return {kLanes, kPanelWidth}; }

void run_product(const Patches& rows, const Panels& weights, const Epilogue& epilogue,
                 ThreadPool* pool) {
  if (rows.rows == 0) return;
  const Product product(rows, weights, epilogue, pool ? pool->size() : 1);
  if (pool) {
    pool->run(product.tasks(), product.task_cost(), [&](int64_t task, int) { product.run(task); });
  } else {
    for (int64_t task = 0; task < product.tasks(); ++task) product.run(task);
  }
}

void finish_rows(const float* sums, int64_t rows, int64_t columns, const Epilogue& epilogue) {
  for (int64_t column = 0; column < columns; column += kPanelWidth) {
    const int64_t count = std::min(kPanelWidth, columns - column);
    const Finisher finisher(epilogue, column, count, nullptr, 0);
    HWY_ALIGN float tile[kPanelWidth] = {};
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(sums + (row * columns) + column, count, tile);
      finisher.finish(tile, kPanelWidth, row, 1);
    }
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::kernels {

HWY_EXPORT(target_panel_size);
HWY_EXPORT(run_product);
HWY_EXPORT(finish_rows);

PanelSize panel_size() { return HWY_DYNAMIC_DISPATCH(target_panel_size)(); }

void multiply(const Patches& rows, const Panels& weights, const Epilogue& epilogue,
              ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(run_product)(rows, weights, epilogue, &pool);
}

void multiply(const Patches& rows, const Panels& weights, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(run_product)(rows, weights, epilogue, nullptr);
}

void finish_matrix(const float* sums, int64_t rows, int64_t columns, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(finish_rows)(sums, rows, columns, epilogue);
}

}  // namespace narrowcast::kernels
#endif
