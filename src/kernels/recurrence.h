#pragma once

#include <array>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/functions.h"
#include "kernels/panels.h"

// One direction of an LSTM, a GRU or a plain RNN, after its input has been multiplied by its
// weights for all steps at once.
namespace narrowcast::kernels {

/// function(clamp(slope * x + offset, low, high)), where the function is sigmoid, tanh or identity.
struct Activation {
  Unary function = Unary::kIdentity;
  float slope = 1;
  float offset = 0;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

struct Cell {
  enum class Kind : uint8_t {
    kPlain,
    kLstm,
    /// An LSTM whose forget gate is one less its input gate.
    kCoupledLstm,
    /// A GRU that resets its state before multiplying it, and so takes two products a step.
    kGru,
    /// A GRU that resets the product.
    kLinearGru,
  };

  Kind kind = Kind::kPlain;
  int64_t size = 0;
  /// Where each gate lies among the columns, in units of `size`. An LSTM's are input, forget,
  /// candidate and output; a GRU's are update, reset and candidate.
  Dims gates{0};
  /// Of the gates, the candidate, and an LSTM's cell. A plain cell has only the first.
  std::array<Activation, 3> activations;
  /// For an LSTM with int8 weights: each step rounds the states of all sequences to uint8, over
  /// their common range.
  bool quantizes_state = false;
};

/// Rows of the projected input and of the results: `length` of them, `step` apart from `first`.
struct Sequence {
  int64_t first = 0;
  int64_t step = 1;
  int64_t length = 0;
};

/// The dense fp32 arrays of one run.
struct RecurrenceData {
  std::span<const Sequence> sequences;
  /// [rows, gates * size].
  const float* projected = nullptr;
  /// An LSTM's peepholes for its input, forget and output gates, or null. A linear GRU's bias for
  /// its candidate's product, or null.
  const float* extra = nullptr;
  /// [sequences, size]: the initial state, which becomes the final one. Only an LSTM has cells.
  float* hidden = nullptr;
  float* cells = nullptr;
  /// [rows, size]: the state after each step. The second may be null.
  float* hidden_rows = nullptr;
  float* cell_rows = nullptr;
};

/// How sequences are batched. Both give bit-identical results.
enum class Schedule : uint8_t {
  /// All sequences take each step together, and so share a pass over the weights.
  kPerStep,
  /// One sequence at a time on each thread.
  kPerSequence,
};

/// A cell with its recurrent weights packed, in blocks that each hold all gates of a few units.
/// Where the weights exceed the cache, the units are split into two halves, and steps alternate
/// which half runs first. The second half then has both the old and the new state of the first, and
/// multiplies both in one pass over those weights, which serves this step and the next.
class Recurrence {
 public:
  /// The weights that multiply the state from unit `first` on.
  struct Slab {
    int64_t first;
    PackedWeights weights;
  };
  struct Block {
    int64_t first_unit;
    int64_t units;
    std::vector<float> scales;
    /// `own` multiplies the whole state, or if the units are split, the block's own half. `other`
    /// multiplies the other half.
    Slab own;
    std::optional<Slab> other;
  };

  /// The weights are `stored`, [size, gates * size] in fp32, fp16, bf16, int16 or int8, times one
  /// of `scales` for each column. For int16 weights the state is rounded to int16 too.
  Recurrence(const Cell& cell, const Tensor& stored, std::span<const float> scales);

  void run(const RecurrenceData& data, Schedule schedule, ThreadPool& pool) const;

 private:
  void run_together(const RecurrenceData& data, std::span<const int64_t> members,
                    ThreadPool* pool) const;

  Cell cell_;
  int64_t weight_bytes_;
  bool halved_;
  /// The parts of one step, each of which needs all of the one before: the halves, the two products
  /// of a GRU, or just one.
  std::vector<std::vector<Block>> stages_;
};

}  // namespace narrowcast::kernels
