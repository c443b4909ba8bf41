#include "kernels/product.h"

#include <bit>
#include <vector>

#include "base/arithmetic.h"
#include "formats/codec.h"
#include "kernels/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/product.cc"
#include <hwy/foreach_target.h>

#include "kernels/blocks-inl.h"
#include "kernels/finisher-inl.h"
#include "kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

// A task is a block of rows times one panel. It goes through the panel in slices, each of which
// stays in cache for all of the block's tiles.
constexpr int64_t kMostBlockRows = 24 * kTileRows;
constexpr int64_t kRowsFinishedTogether = 12;
constexpr int64_t kSliceSteps = 512;
static_assert(kSliceSteps % Panels::kLongestBlock == 0);

// How many strips of columns are multiplied as such. No result depends on it.
int64_t count_strips(const Patches& rows, const Panels& weights, const Epilogue& epilogue,
                     int threads) {
  constexpr int64_t kFewestForEachThread = 4;
  // A lone fp32 row that may be summed out of order has a kernel of its own.
  const bool gains = rows.dtype == DType::kF32
                         ? rows.rows <= kMostStripRows && (rows.rows > 1 || rows.in_order)
                         : rows.rows == 1;
  const int64_t strips = weights.columns / kStripWidth;
  const bool fits =
      weights.groups == 1 && rows.segments.size() == 1 && weights.block == 0 && !epilogue.rescale;
  return gains && fits && (threads == 1 || strips >= kFewestForEachThread * threads) ? strips : 0;
}

class Product {
 public:
  // `rows` are those from `first` on, of a result that has `all`.
  Product(const Patches& rows, int64_t first, int64_t all, const Panels& weights,
          const Epilogue& epilogue, int threads)
      : rows_(rows),
        first_(first),
        all_(all),
        weights_(weights),
        epilogue_(epilogue),
        strips_(count_strips(rows, weights, epilogue, threads)),
        panels_per_group_(divide_up(weights.columns - (strips_ * kStripWidth), kPanelWidth)),
        panels_(weights.groups * panels_per_group_),
        group_bytes_(weights.group_bytes()),
        element_bytes_(size_of(rows.dtype)),
        // One tile of short sums cannot fetch all of the next weights.
        kernels_for_(weights.has_short_sums && 2 * rows.rows >= kPanelWidth
                         ? short_sum_tiles
                         : weights.table_row->multiply),
        widest_(kernels_for_(std::min(kPanelWidth, round_up(weights.columns, kLanes)))),
        tile_rows_(widest_.most_rows),
        single_row_(rows.rows == 1 && rows.dtype == DType::kF32),
        widens_(weights.cell_bytes() < 4) {
    if (panels_ == 0) return;
    const int64_t tiles = divide_up(rows.rows, tile_rows_);
    blocks_ = divide_up(rows.rows, kMostBlockRows);
    // Threads share out the rows, which leaves each one's results in its cache for the next
    // product, unless there are few, and reading all weights would cost each more than reading all
    // rows.
    const int64_t row_bytes = rows.rows * weights.steps() * 4 / weights.segments;
    by_panel_ = weights.groups * group_bytes_ > 2 * row_bytes && panels_ >= threads &&
                (threads == 1 || rows.rows < kFewestRowsToShare * threads);
    if (!by_panel_) {
      // A block is read again for each panel, and so should stay in the cache.
      const int64_t cached = divide_up(2 * row_bytes, second_level_cache_bytes());
      blocks_ = std::max(blocks_, std::min(cached, rows.rows / kFewestRowsToShare));
      blocks_ = std::min(round_up(blocks_, threads), tiles);
    }
    tiles_ = tiles;
    // A widened slice is best kept to the first-level cache, unless many rows would add to their
    // sums.
    const int64_t slice = widens_ && rows.rows < 48 ? Panels::kLongestBlock : kSliceSteps;
    const int64_t slices = std::max<int64_t>(1, divide_up(weights.steps(), slice));
    const int64_t grain = weights.has_short_sums ? 2 : std::max<int64_t>(weights.block, 1);
    slice_steps_ = round_up(divide_up(weights.steps(), slices), grain);
  }

  int64_t tasks() const { return strips_ + (blocks_ * panels_); }

  int64_t task_cost() const {
    const int64_t rows = strips_ > 0 ? kTileRows * kStripWidth / kPanelWidth
                                     : std::max<int64_t>(rows_.rows / blocks_, kTileRows);
    return rows * (weights_.steps() + 16) * kPanelVectors / 8;
  }

  void run(int64_t task) const {
    task < strips_ ? run_strip(task * kStripWidth) : run_panel(task - strips_);
  }

 private:
  void run_strip(int64_t column) const {
    const Finisher finisher(epilogue_, all_, column, kStripWidth, weights_.column_sums,
                            rows_.zero_point, widest_.row_offset);
    HWY_ALIGN float sums[kMostStripRows * kStripWidth];
    const std::byte* starts[kMostStripRows + 1];
    find_starts(static_cast<const std::byte*>(rows_.data) + (rows_.segments[0] * element_bytes_), 0,
                rows_.rows, starts);
    Tile tile{.rows = starts,
              .segment = Patches::kOneSegment,
              .segment_steps = weights_.steps(),
              .steps = weights_.steps(),
              .weights = weights_.data + weights_.offset_of(column) +
                         (4 * kPanelWidth * weights_.first_step),
              .sums = sums,
              .panel_bytes = weights_.offset_of(kPanelWidth)};
    if (rows_.dtype == DType::kF32) {
      strip_kernel(weights_.dtype, rows_.rows)(tile);
    } else {
      for (; tile.sums < sums + kStripWidth;
           tile.sums += kPanelWidth, tile.weights += tile.panel_bytes) {
        Lookahead(tile.weights + tile.panel_bytes, 4 * kPanelWidth, 1).assign(tile, starts[0]);
        widest_[1](tile);
      }
    }
    finisher.finish(sums, kStripWidth, first_, rows_.rows);
  }

  void run_panel(int64_t task) const {
    const int64_t block = by_panel_ ? task % blocks_ : task / panels_;
    const int64_t panel = by_panel_ ? task / blocks_ : task % panels_;
    const int64_t first_row = tiles_ * block / blocks_ * tile_rows_;
    const int64_t end_row = std::min(rows_.rows, tiles_ * (block + 1) / blocks_ * tile_rows_);
    const int64_t group = panel / panels_per_group_;
    const int64_t column = (strips_ * kStripWidth) + (panel % panels_per_group_ * kPanelWidth);
    const int64_t columns = std::min(kPanelWidth, weights_.columns - column);
    const int64_t width = round_up(columns, kLanes);
    const int64_t start = group * weights_.segment_length;
    const std::byte* data = static_cast<const std::byte*>(rows_.data) + (start * element_bytes_);
    const std::byte* packed = weights_.data + (group * group_bytes_) + weights_.offset_of(column) +
                              (4 * width * weights_.first_step);
    const Finisher finisher(epilogue_, all_, (group * weights_.columns) + column, columns,
                            weights_.column_sums, rows_.zero_point, widest_.row_offset);
    if (single_row_) {
      run_lone_row(data + (rows_.row_offset(0) * element_bytes_), packed, width, finisher);
    } else {
      run_block(data, first_row, end_row - first_row, packed, width, finisher);
    }
  }

  void run_lone_row(const std::byte* row, const std::byte* packed, int64_t width,
                    const Finisher& finisher) const {
    HWY_ALIGN float sums[kPanelWidth];
    lone_row_kernel(width)({.rows = &row,
                            .segment = rows_.segments.data(),
                            .segment_steps = weights_.segment_steps(),
                            .steps = weights_.steps(),
                            .weights = packed,
                            .block = weights_.block,
                            .sums = sums});
    finisher.finish(sums, width, 0, 1);
  }

  HWY_NOINLINE void run_block(const std::byte* data, int64_t first_row, int64_t count,
                              const std::byte* packed, int64_t width,
                              const Finisher& finisher) const {
    const int64_t steps = weights_.steps();
    HWY_ALIGN float sums[(kMostBlockRows + 1) * kPanelWidth];
    HWY_ALIGN float widened[kSliceSteps * kPanelWidth];
    Tile tile{.segment_steps = weights_.segment_steps()};
    const std::byte* starts[kMostBlockRows + 1];
    find_starts(data, first_row, count, starts);
    const TileKernels& kernels = kernels_for_(width);
    // A short tile ends before memory can answer.
    const int64_t lead = steps < 48 ? kRowsFinishedTogether : 0;
    const int64_t ahead = (rows_.row_stride + rows_.segments.back()) * element_bytes_;
    const std::optional<TileEnding> ending = finisher.tile_ending();
    const bool time_to_store = lead == 0 && (ending || epilogue_.activation != Unary::kIdentity);
    int64_t step = 0;
    do {
      tile.steps = std::min(slice_steps_, steps - step);
      tile.segment = rows_.segments.data() + (step == 0 ? 0 : step / tile.segment_steps);
      tile.place = step == 0 ? 0 : step % tile.segment_steps;
      tile.accumulate = step > 0;
      tile.weights = widens_ ? widen(packed, tile.steps, width, widened) : packed;
      packed += width * weights_.column_bytes(tile.steps);
      step += tile.steps;
      if (step == steps && ending) tile.ending = &*ending;
      Lookahead lookahead(packed, width * weights_.cell_bytes(),
                          divide_up(count, kernels.most_rows));
      for (int64_t row = 0, finished = 0; row < count;) {
        const int64_t height = kernels.next_rows(count - row);
        tile.rows = starts + row;
        tile.first_row = first_ + first_row + row;
        tile.last_row = tile.first_row + height - 1;
        tile.sums = sums + ((slice_steps_ == steps ? row - finished : row) * width);
        lookahead.assign(tile, starts[row + height - 1] + ahead);
        if (step == steps) finisher.prefetch(tile.first_row + lead, height, time_to_store);
        kernels[height](tile);
        row += height;
        if (step < steps || ending || (row - finished < kRowsFinishedTogether && row < count))
          continue;
        finisher.finish(sums + (slice_steps_ == steps ? 0 : finished * width), width,
                        first_ + first_row + finished, row - finished);
        finished = row;
      }
    } while (step < steps);
  }

  const std::byte* widen(const std::byte* packed, int64_t steps, int64_t width, float* to) const {
    if (weights_.block > 0) {
      (is_nibble(weights_.dtype) ? widen_blocks<true> : widen_blocks<false>)(packed, weights_.block,
                                                                             steps, width, to);
    } else {
      visit_weight_type(weights_.dtype, [=]<class Weight>() HWY_ATTR {
        widen_all(reinterpret_cast<const Weight*>(packed), steps * width, to);
      });
    }
    return reinterpret_cast<const std::byte*>(to);
  }

  TileKernel lone_row_kernel(int64_t width) const {
    if (weights_.block == 0) return row_kernel(weights_.dtype, width, rows_.in_order);
    return is_nibble(weights_.dtype) ? block_row_kernel<true>(width)
                                     : block_row_kernel<false>(width);
  }

  // The last is repeated.
  void find_starts(const std::byte* data, int64_t first, int64_t count,
                   const std::byte** starts) const {
    const int shift = std::countr_zero(static_cast<uint64_t>(element_bytes_));
    if (const int64_t* offsets = rows_.row_offsets) {
      for (int64_t i = 0; i < count; ++i) starts[i] = data + (offsets[first + i] << shift);
    } else {
      const int64_t stride = rows_.row_stride << shift;
      for (int64_t i = 0; i < count; ++i) starts[i] = data + ((first + i) * stride);
    }
    starts[count] = starts[count - 1];
  }

  const Patches& rows_;
  int64_t first_;
  int64_t all_;
  const Panels& weights_;
  const Epilogue& epilogue_;
  // The first columns, and the panels of the rest.
  int64_t strips_;
  int64_t panels_per_group_;
  int64_t panels_;
  int64_t group_bytes_;
  int64_t element_bytes_;
  const TileKernels& (*kernels_for_)(int64_t width);
  const TileKernels& widest_;
  int64_t tile_rows_;
  bool single_row_;
  bool widens_;
  bool by_panel_ = false;
  int64_t tiles_ = 0;
  int64_t blocks_ = 0;
  int64_t slice_steps_ = 0;
};

void share(ThreadPool* pool, int64_t tasks, int64_t cost, ThreadPool::Task task) {
  if (pool) return pool->run(tasks, cost, task);
  for (int64_t index = 0; index < tasks; ++index) task(index, 0);
}

void multiply_part(const Patches& rows, int64_t first, int64_t all, const Panels& weights,
                   const Epilogue& epilogue, ThreadPool* pool) {
  const Product product(rows, first, all, weights, epilogue, pool ? pool->size() : 1);
  share(pool, product.tasks(), product.task_cost(), [&](int64_t task, int) { product.run(task); });
}

// A part of the rows at a time, whose codes stay in the cache of the thread that multiplies them.
void round_and_multiply(const Patches& rows, const Panels& weights, Epilogue epilogue,
                        ThreadPool* pool) {
  constexpr int64_t kCachedBytes = 128 << 10;
  constexpr int64_t kRowsOfATask = 8;
  const int threads = pool ? pool->size() : 1;
  const RowRounding rounding{weights.table_row->activations,
                             weights.groups * weights.segment_length, weights.segments,
                             weights.transform};
  const int64_t row_bytes = rounding.row_bytes();
  const int64_t blocks = std::clamp<int64_t>(kCachedBytes / (kMostBlockRows * row_bytes), 1, 8);
  const int64_t parts = divide_up(rows.rows, threads * blocks * kMostBlockRows);
  const int64_t most = round_up(divide_up(rows.rows, parts), parts > 1 ? 4 * kTileRows : 1);
  // The last step of a group may reach past its row.
  const int64_t code_bytes = round_up((most * row_bytes) + 4, 64);
  const int64_t scratch_bytes = rounding.scratch_bytes();
  const Tensor storage =
      Tensor::empty(DType::kU8, {code_bytes + (threads * scratch_bytes) + (4 * rows.rows)});
  std::byte* const scratch = storage.mutable_data() + code_bytes;
  auto* const scales = reinterpret_cast<float*>(scratch + (threads * scratch_bytes));
  if (weights.is_integer()) epilogue.row_scales = scales;

  Patches codes{.data = storage.data(),
                .dtype = rounding.encoding.dtype,
                .zero_point = weights.is_integer() ? Codec(rounding.encoding).zero_point() : 0,
                .row_stride = rounding.row_codes()};
  std::vector<int64_t> segments(weights.segments > 1 ? weights.segments : 0);
  for (int64_t i = 0; i < std::ssize(segments); ++i) segments[i] = i * rounding.spacing();
  if (!segments.empty()) codes.segments = segments;
  for (int64_t first = 0; first < rows.rows; first += most) {
    codes.rows = std::min(most, rows.rows - first);
    const int64_t tasks = std::min<int64_t>(4 * threads, divide_up(codes.rows, kRowsOfATask));
    const int64_t cost = codes.rows / tasks * (codes.row_stride + 32) / 8;
    share(pool, tasks, cost, [&](int64_t task, int thread) {
      const int64_t begin = codes.rows * task / tasks;
      const int64_t end = codes.rows * (task + 1) / tasks;
      rounding.round(rows.slice(first + begin, end - begin),
                     storage.mutable_data() + (begin * row_bytes), row_bytes,
                     scales + first + begin, scratch + (thread * scratch_bytes));
    });
    multiply_part(codes, first, rows.rows, weights, epilogue, pool);
  }
}

}  // namespace

PanelSize target_panel_size() {
  if (!has_dot_products()) return {kLanes, kPanelWidth, HWY_ARCH_X86 ? 1.5 : 1.1};
  return {kLanes, kPanelWidth, HWY_ARCH_X86 ? 2 : 3.5};
}

void run_product(const Patches& rows, const Panels& weights, const Epilogue& epilogue,
                 ThreadPool* pool) {
  if (rows.rows == 0) return;
  weights.rounds_rows() ? round_and_multiply(rows, weights, epilogue, pool)
                        : multiply_part(rows, 0, rows.rows, weights, epilogue, pool);
}

void finish_rows(const float* sums, int64_t rows, int64_t columns, const Epilogue& epilogue) {
  for (int64_t column = 0; column < columns; column += kPanelWidth) {
    const int64_t count = std::min(kPanelWidth, columns - column);
    const Finisher finisher(epilogue, rows, column, count);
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
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(target_panel_size);
HWY_EXPORT(run_product);
HWY_EXPORT(finish_rows);

PanelSize panel_size() { return NARROWCAST_DISPATCH(target_panel_size)(); }

void multiply(const Patches& rows, const Panels& weights, const Epilogue& epilogue,
              ThreadPool& pool) {
  NARROWCAST_DISPATCH(run_product)(rows, weights, epilogue, &pool);
}

void multiply(const Patches& rows, const Panels& weights, const Epilogue& epilogue) {
  NARROWCAST_DISPATCH(run_product)(rows, weights, epilogue, nullptr);
}

void finish_matrix(const float* sums, int64_t rows, int64_t columns, const Epilogue& epilogue) {
  NARROWCAST_DISPATCH(finish_rows)(sums, rows, columns, epilogue);
}

}  // namespace narrowcast::kernels
#endif
