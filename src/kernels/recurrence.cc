#include "kernels/recurrence.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/poller.h"
#include "formats/codec.h"
#include "kernels/convert.h"
#include "kernels/gates.h"
#include "kernels/product.h"
#include "narrowcast/interruption.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::kernels {
namespace {

using Block = Recurrence::Block;

// Each gate of a block fills a panel of the widest instruction set.
constexpr int64_t kBlockUnits = 64;
// Fewer that are left over join the block before.
constexpr int64_t kFewestUnits = 32;
constexpr int64_t kMostColumns = 4 * (kBlockUnits + kFewestUnits);
// Sequences whose products are held at a time.
constexpr int64_t kMostRows = 24;
// Weights this small fit in each core's cache, so splitting them between threads gains nothing.
constexpr int64_t kSmallWeightBytes = 256 << 10;
// Larger weights overflow the second-level cache, so the units are split in two: see Recurrence.
constexpr int64_t kLargeWeightBytes = 1 << 20;

// The blocks of `gates` for units `begin` to `end` - 1, which are all of them or a half.
std::vector<Block> pack_blocks(const Tensor& stored, std::span<const float> scales,
                               const Encoding& states, const Dims& gates, int64_t begin,
                               int64_t end) {
  const int64_t size = stored.shape()[0];
  std::vector<Block> blocks;
  for (int64_t first = begin; first < end; first += blocks.back().units) {
    const int64_t units = end - first < kBlockUnits + kFewestUnits ? end - first : kBlockUnits;
    const Tensor columns = Tensor::empty(stored.dtype(), {size, gates.size() * units});
    std::vector<float> own_scales;
    for (const int64_t gate : gates) {
      const int64_t column = (gate * size) + first;
      copy(sliced(stored, 1, column, units), sliced(columns, 1, std::ssize(own_scales), units));
      std::ranges::copy(scales.subspan(column, units), std::back_inserter(own_scales));
    }
    const auto slab = [&](int64_t from, int64_t count) {
      const Tensor rows = permuted(sliced(columns, 0, from, count), {1, 0});
      return Recurrence::Slab{
          from, PackedWeights(reshaped(rows, {1, rows.shape()[0], 1, count}), states)};
    };
    blocks.push_back({first, units, std::move(own_scales), slab(begin, end - begin)});
    if (end - begin < size)
      blocks.back().other = begin == 0 ? slab(end, size - end) : slab(0, begin);
  }
  return blocks;
}

// Sequences that advance in lockstep. They are sorted by decreasing length, so the unfinished ones
// come first.
class Batch {
 public:
  Batch(const Cell& cell, const RecurrenceData& data, std::span<const int64_t> members, bool halved)
      : cell_(cell),
        data_(data),
        members_(members),
        live_(std::ssize(members)),
        states_(Tensor::empty(DType::kF32, {2, live_, 2, cell.size})),
        crossed_(Tensor::empty(DType::kF32, {halved ? cell.size : 0, live_, 2, cell.gates.size()})),
        // A product reads its codes in whole steps.
        codes_(cell.quantizes_state ? (live_ * cell.size) + 3 : 0) {
    for (int64_t i = 0; i < live_; ++i) std::copy_n(own(data.hidden, i), cell.size, state(i, 0));
  }

  // Retires the sequences that end before `step`, and returns how many are left.
  int64_t start(int64_t step) {
    step_ = step;
    for (; live_ > 0 && data_.sequences[members_[live_ - 1]].length <= step; --live_) {
      std::copy_n(state(live_ - 1, step % 2), cell_.size, own(data_.hidden, live_ - 1));
    }
    if (cell_.quantizes_state) quantize_states();
    return live_;
  }

  // Multiplies the other half's state: the initial one, or with `both` the old and the new.
  void cross(const Block& block, const Recurrence::Slab& slab, bool both) const {
    const int64_t apart = both ? 1 : 2;
    multiply({.data = state(0, 0) + slab.first,
              .rows = live_ * 2 / apart,
              .row_stride = apart * cell_.size,
              .in_order = true},
             slab.weights.panels(),
             {.column_scales = block.scales.data(),
              .result = crossed(block, 0, 0),
              .result_stride = apart * std::ssize(block.scales)});
  }

  void advance(size_t stage, const Block& block) const {
    float sums[kMostRows * kMostColumns];
    const auto columns = std::ssize(block.scales);
    const bool was_reset = cell_.kind == Cell::Kind::kGru && stage == 1;
    for (int64_t first = 0; first < live_; first += kMostRows) {
      Patches rows{
          .data = (was_reset ? reset_state(first) : state(first, step_ % 2)) + block.own.first,
          .rows = std::min(kMostRows, live_ - first),
          .row_stride = 2 * cell_.size,
          .in_order = true};
      if (cell_.quantizes_state) {
        rows = {codes_.data() + (first * cell_.size), DType::kU8, map_.zero_point, rows.rows,
                cell_.size};
      }
      GateRow gate_rows[kMostRows];
      for (int64_t i = 0; i < rows.rows; ++i) {
        gate_rows[i] = gate_row(stage, first + i, block.first_unit, sums + (i * columns));
        prefetch(gate_rows[i], block.units);
      }
      multiply(rows, block.own.weights.panels(),
               {.scale = map_.scale,
                .column_scales = block.scales.data(),
                .residual = block.other ? crossed(block, first, step_ % 2) : nullptr,
                .residual_stride = 2 * columns,
                .result = sums,
                .result_stride = columns});
      apply_gates(cell_, stage, block.units, std::span(gate_rows, rows.rows));
      if (rows.rows == kMostRows) Interruption::check();
    }
  }

 private:
  // The range covers the sequences that have ended too.
  void quantize_states() {
    static const Codec codec(kDynamicUint8);
    std::pair<float, float> range;
    for (int64_t i = 0; i < std::ssize(members_); ++i) {
      const auto [low, high] =
          range_of(i < live_ ? state(i, step_ % 2) : own(data_.hidden, i), cell_.size);
      range = {std::min(range.first, low), std::max(range.second, high)};
    }
    map_ = codec.map_for(range.first, range.second);
    for (int64_t i = 0; i < live_; ++i)
      quantize(map_, state(i, step_ % 2), &codes_[i * cell_.size], cell_.size);
  }

  // Each sequence's state is double-buffered, and so are its products with the other half's state.
  float* state(int64_t member, int64_t slot) const {
    return states_.mutable_data<float>() + (((2 * member) + slot) * cell_.size);
  }
  float* crossed(const Block& block, int64_t member, int64_t slot) const {
    return crossed_.mutable_data<float>() + (block.first_unit * crossed_.strides()[0]) +
           (((2 * member) + slot) * std::ssize(block.scales));
  }
  // What a GRU keeps between its stages.
  float* reset_state(int64_t member) const { return state(std::ssize(members_) + member, 0); }
  float* update_gates(int64_t member) const { return state(std::ssize(members_) + member, 1); }
  float* own(float* states, int64_t member) const {
    return states + (members_[member] * cell_.size);
  }

  // Prefetches the gates' inputs during the product. Their rows are too far apart for the hardware
  // prefetcher.
  void prefetch(const GateRow& row, int64_t units) const {
    constexpr int64_t kLine = 64 / sizeof(float);
    for (int64_t i = 0; i < units; i += kLine) {
      for (const int64_t gate : cell_.gates)
        __builtin_prefetch(row.projected + (gate * cell_.size) + i, 0, 2);
      __builtin_prefetch(row.hidden_row + i, 1, 2);
    }
  }

  GateRow gate_row(size_t stage, int64_t member, int64_t unit, const float* sums) const {
    const Sequence& sequence = data_.sequences[members_[member]];
    const int64_t start = (sequence.first + (step_ * sequence.step)) * cell_.size;
    const bool resets = cell_.kind == Cell::Kind::kGru && stage == 0;
    return {.sums = sums,
            .projected = data_.projected + (start * cell_.gates.size()) + unit,
            .extra = data_.extra ? data_.extra + unit : nullptr,
            .before = state(member, step_ % 2) + unit,
            .after = (resets ? reset_state(member) : state(member, (step_ + 1) % 2)) + unit,
            .hidden_row = data_.hidden_rows + start + unit,
            .cells = (data_.cells ? own(data_.cells, member) : update_gates(member)) + unit,
            .cell_row = data_.cell_rows ? data_.cell_rows + start + unit : nullptr};
  }

  const Cell& cell_;
  const RecurrenceData& data_;
  std::span<const int64_t> members_;
  int64_t live_;
  int64_t step_ = 0;
  Tensor states_;
  Tensor crossed_;
  std::vector<uint8_t> codes_;
  Quantization map_{1, 0};
};

}  // namespace

// Only fp32 weights are split in two. Narrow ones are widened fastest by the single-row kernel.
Recurrence::Recurrence(const Cell& cell, const Tensor& stored, std::span<const float> scales)
    : cell_(cell),
      weight_bytes_(stored.bytes()),
      halved_(weight_bytes_ > kLargeWeightBytes && stored.dtype() == DType::kF32 &&
              cell.kind != Cell::Kind::kGru) {
  const Encoding states = cell.quantizes_state            ? kStaticUint8
                          : stored.dtype() == DType::kI16 ? kInt16Rows
                                                          : kFp32;
  const auto add_stage = [&](const Dims& gates, int64_t begin, int64_t end) {
    stages_.push_back(pack_blocks(stored, scales, states, gates, begin, end));
  };
  if (halved_) {
    const int64_t half = round_up(cell.size / 2, kBlockUnits);
    add_stage(cell.gates, 0, half);
    add_stage(cell.gates, half, cell.size);
  } else if (cell.kind == Cell::Kind::kGru) {
    add_stage(cell.gates.slice(0, 2), 0, cell.size);
    add_stage(cell.gates.from(2), 0, cell.size);
  } else {
    add_stage(cell.gates, 0, cell.size);
  }
}

void Recurrence::run(const RecurrenceData& data, Schedule schedule, ThreadPool& pool) const {
  const auto count = std::ssize(data.sequences);
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](int64_t i) { return data.sequences[i].length; });
  const int64_t threads = weight_bytes_ <= kSmallWeightBytes ? pool.size() : 1;
  const int64_t batches = schedule == Schedule::kPerSequence ? count : std::min(count, threads);
  if (batches <= 1 || cell_.quantizes_state) return run_together(data, order, &pool);
  const int64_t steps = data.sequences[order[count / 2]].length;
  pool.run(batches, steps * weight_bytes_ / 100, [&](int64_t batch, int) {
    std::vector<int64_t> members;
    for (int64_t i = batch; i < count; i += batches) members.push_back(order[i]);
    run_together(data, members, nullptr);
  });
}

// Each thread owns a set of blocks, and reverses their order at every step, so that those it read
// last are still in its cache.
void Recurrence::run_together(const RecurrenceData& data, std::span<const int64_t> members,
                              ThreadPool* pool) const {
  Batch batch(cell_, data, members, halved_);
  Poller poller;
  for (int64_t step = 0;; ++step) {
    const int64_t live = batch.start(step);
    if (live == 0) return;
    for (size_t turn = 0; turn < stages_.size(); ++turn) {
      const size_t stage = halved_ ? (turn + step) % 2 : turn;
      const std::span<const Block> blocks = stages_[stage];
      const size_t shares = std::min<size_t>(pool ? pool->size() : 1, blocks.size());
      const auto work = [&](int64_t share, int) {
        const size_t begin = blocks.size() * share / shares;
        const auto own = blocks.subspan(begin, (blocks.size() * (share + 1) / shares) - begin);
        for (const Block& block : own) {
          if (block.other && (turn == 1 || step == 0)) batch.cross(block, *block.other, turn == 1);
        }
        for (size_t i = 0; i < own.size(); ++i)
          batch.advance(stage, own[step % 2 == 0 ? i : own.size() - 1 - i]);
      };
      if (pool) {
        const auto tasks = static_cast<int64_t>(shares * stages_.size());
        pool->run(static_cast<int64_t>(shares),
                  cell_.size * cell_.size * cell_.gates.size() * (live + 2) / (50 * tasks), work);
      } else {
        work(0, 0);
        poller.advance(cell_.size * cell_.size);
      }
    }
  }
}

}  // namespace narrowcast::kernels
