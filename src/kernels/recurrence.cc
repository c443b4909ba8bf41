#include "kernels/recurrence.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "kernels/gates.h"
#include "kernels/product.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::kernels {
namespace {

using Block = Recurrence::Block;

// A block's gates fill whole panels of the widest instruction set, and at most this many columns.
constexpr int64_t kPanel = 64;
constexpr int64_t kMostColumns = 3 * kPanel;
// Sequences whose products are held at a time.
constexpr int64_t kMostRows = 24;
// Weights this small stay in each core's cache, so threads gain nothing by sharing them out.
constexpr int64_t kSmallWeightBytes = 256 << 10;

std::vector<Block> pack_blocks(const Tensor& stored, std::span<const float> scales,
                               const Dims& gates) {
  const int64_t size = stored.shape()[0];
  const int64_t most_units = gates.size() % 2 == 0 ? kPanel / 2 : kPanel;
  std::vector<Block> blocks;
  for (int64_t first = 0; first < size; first += most_units) {
    const int64_t units = std::min(most_units, size - first);
    const Tensor columns = Tensor::empty(stored.dtype(), {size, gates.size() * units});
    std::vector<float> own_scales;
    for (const int64_t gate : gates) {
      const int64_t column = (gate * size) + first;
      copy(sliced(stored, 1, column, units), sliced(columns, 1, std::ssize(own_scales), units));
      std::ranges::copy(scales.subspan(column, units), std::back_inserter(own_scales));
    }
    const Tensor weights = reshaped(permuted(columns, {1, 0}), {1, columns.shape()[1], 1, size});
    blocks.push_back({first, units, PackedWeights(weights, Scheme::kFloat), std::move(own_scales)});
  }
  return blocks;
}

// Sequences that take their steps together. They are in order of falling length, so those that
// have not ended are the first few.
class Batch {
 public:
  Batch(const Cell& cell, const RecurrenceData& data, std::span<const int64_t> members)
      : cell_(cell),
        data_(data),
        members_(members),
        live_(std::ssize(members)),
        storage_(Tensor::empty(DType::kF32, {4, live_, cell.size})) {
    for (int64_t i = 0; i < live_; ++i) std::copy_n(own(data.hidden, i), cell.size, slot(0, i));
  }

  // Retires the sequences that end before `step`, and returns how many are left.
  int64_t start(int64_t step) {
    step_ = step;
    for (; live_ > 0 && data_.sequences[members_[live_ - 1]].length <= step; --live_) {
      std::copy_n(slot(step % 2, live_ - 1), cell_.size, own(data_.hidden, live_ - 1));
    }
    return live_;
  }

  void advance(size_t stage, const Block& block) const {
    float sums[kMostRows * kMostColumns];
    const auto columns = std::ssize(block.scales);
    for (int64_t first = 0; first < live_; first += kMostRows) {
      const Patches rows{.data = slot(stage == 0 ? step_ % 2 : kReset, first),
                         .rows = std::min(kMostRows, live_ - first),
                         .row_stride = cell_.size,
                         .in_order = true};
      if (live_ == 1) prefetch(gate_row(stage, 0, block.first_unit, sums), block.units);
      multiply(rows, block.weights.panels(),
               {.column_scales = block.scales.data(), .result = sums, .result_stride = columns});
      for (int64_t i = 0; i < rows.rows; ++i) {
        apply_gates(cell_, stage, block.units,
                    gate_row(stage, first + i, block.first_unit, sums + (i * columns)));
      }
    }
  }

 private:
  // Slots 0 and 1 take turns to hold the state. These two are a GRU's, between its stages.
  static constexpr int64_t kReset = 2;
  static constexpr int64_t kUpdate = 3;

  float* slot(int64_t index, int64_t member) const {
    return storage_.mutable_data<float>() +
           (((index * std::ssize(members_)) + member) * cell_.size);
  }
  float* own(float* states, int64_t member) const {
    return states + (members_[member] * cell_.size);
  }

  // A lone sequence has no other's work to hide these misses behind.
  void prefetch(const GateRow& row, int64_t units) const {
    constexpr int64_t kLine = 64 / sizeof(float);
    for (int64_t i = 0; i < units; i += kLine) {
      for (const int64_t gate : cell_.gates)
        __builtin_prefetch(row.projected + (gate * cell_.size) + i);
      __builtin_prefetch(row.hidden_row + i, 1);
    }
  }

  GateRow gate_row(size_t stage, int64_t member, int64_t unit, const float* sums) const {
    const Sequence& sequence = data_.sequences[members_[member]];
    const int64_t start = (sequence.first + (step_ * sequence.step)) * cell_.size;
    const bool resets = cell_.kind == Cell::Kind::kGru && stage == 0;
    return {.sums = sums,
            .projected = data_.projected + (start * cell_.gates.size()) + unit,
            .extra = data_.extra ? data_.extra + unit : nullptr,
            .before = slot(step_ % 2, member) + unit,
            .after = slot(resets ? kReset : (step_ + 1) % 2, member) + unit,
            .hidden_row = data_.hidden_rows + start + unit,
            .cells = (data_.cells ? own(data_.cells, member) : slot(kUpdate, member)) + unit,
            .cell_row = data_.cell_rows ? data_.cell_rows + start + unit : nullptr};
  }

  const Cell& cell_;
  const RecurrenceData& data_;
  std::span<const int64_t> members_;
  int64_t live_;
  int64_t step_ = 0;
  Tensor storage_;
};

}  // namespace

Recurrence::Recurrence(const Cell& cell, const Tensor& stored, std::span<const float> scales)
    : cell_(cell), weight_bytes_(stored.bytes()) {
  const int64_t first_stage = cell.kind == Cell::Kind::kGru ? 2 : cell.gates.size();
  for (const Dims& gates : {cell.gates.slice(0, first_stage), cell.gates.from(first_stage)}) {
    if (!gates.empty()) stages_.push_back(pack_blocks(stored, scales, gates));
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
  if (batches <= 1) return run_together(data, order, &pool);
  const int64_t steps = data.sequences[order[count / 2]].length;
  pool.run(batches, steps * weight_bytes_ / 100, [&](int64_t batch, int) {
    std::vector<int64_t> members;
    for (int64_t i = batch; i < count; i += batches) members.push_back(order[i]);
    run_together(data, members, nullptr);
  });
}

// Each thread keeps to its own blocks, and walks them back and forth: those that it read last in
// one step are still in its cache for the next.
void Recurrence::run_together(const RecurrenceData& data, std::span<const int64_t> members,
                              ThreadPool* pool) const {
  Batch batch(cell_, data, members);
  for (int64_t step = 0; const int64_t live = batch.start(step); ++step) {
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      const std::vector<Block>& blocks = stages_[stage];
      const int64_t shares = std::min<int64_t>(pool ? pool->size() : 1, std::ssize(blocks));
      const auto work = [&](int64_t share, int) {
        const int64_t begin = std::ssize(blocks) * share / shares;
        const int64_t end = std::ssize(blocks) * (share + 1) / shares;
        for (int64_t i = 0; i < end - begin; ++i) {
          batch.advance(stage, blocks[step % 2 == 0 ? begin + i : end - 1 - i]);
        }
      };
      const int64_t cells = cell_.size * cell_.size * cell_.gates.size();
      if (pool) {
        pool->run(shares, cells * (live + 2) / (50 * shares), work);
      } else {
        work(0, 0);
      }
    }
  }
}

}  // namespace narrowcast::kernels
