#pragma once

#include "kernels/recurrence.h"

namespace narrowcast::kernels {

/// One sequence's step for a block of units. Each array starts at the block's first unit.
struct GateRow {
  /// The block's products, gate by gate.
  const float* sums;
  const float* projected;
  const float* extra;
  const float* before;
  /// The new state, which goes to both. The first stage of a GRU writes the reset state to `after`.
  float* after;
  float* hidden_row;
  /// An LSTM's cells, or the update gates that a GRU keeps between its stages.
  float* cells;
  float* cell_row;
};

/// Turns products into the next state.
void apply_gates(const Cell& cell, size_t stage, int64_t units, std::span<const GateRow> rows);

}  // namespace narrowcast::kernels
