#pragma once

#include <set>

#include "reference/lazy_steps.h"
#include "reference/segments.h"
#include "runtime/interpreted_program.h"

namespace narrowcast::reference {

/// One run in precise mode, any tensor of which can be had again, in bounded memory.
///
/// It lists the kernel calls that made new storage, so views, branches and loops leave no trace.
/// The list is cut into segments. Results that a later segment reads are checkpoints, which are
/// kept, in temporary files beyond allowance(). Other results are recomputed from those,
/// and kept only while their segment is in focus.
class Tape final : private LazySteps {
 public:
  using LazySteps::Index;
  static constexpr Index kNoBuffer = -1;

  /// Where a tensor of the run lies.
  struct View {
    /// In a buffer, only its type, shape and strides count. Otherwise this is the tensor itself: a
    /// constant, an input, or a few integers.
    Tensor tensor;
    Index buffer = kNoBuffer;
    int64_t offset = 0;
    /// Of a sequence.
    std::vector<View> items;

    /// The same view of `storage`, which is laid out like the buffer.
    Tensor of(const Tensor& storage) const {
      return storage.view(tensor.shape(), tensor.strides(), offset);
    }
    /// Itself, or a sequence's items.
    std::span<const View> tensors() const {
      return is_sequence(tensor.dtype()) ? std::span(items) : std::span(this, 1);
    }
  };

  /// Storage that a call has made.
  struct Buffer {
    Index entry;
    /// Among all the tensors that the call returns.
    size_t position;
    int64_t elements;
    /// True if a gradient is wanted for it.
    bool is_tracked;
  };

  struct Entry {
    /// Null where a Loop stacks its iterations' results.
    const ir::Node* node;
    std::vector<View> operands;
    View result;
    Index first_buffer;
    Index buffer_count;
  };

  /// One of the times that a value was set. A value inside a Loop has one for each iteration.
  struct Occurrence {
    /// No tensor for a sequence.
    View view;
    /// The last entry before it.
    Index entry;
  };

  /// Runs `precise`, which must outlive the tape, and whose first `user_values` values are the
  /// user's. Gradients are wanted for those, and for whatever is computed from them.
  Tape(const runtime::InterpretedProgram& precise, size_t user_values,
       std::span<const Tensor> inputs, ThreadPool& pool, SegmentLimits limits = {});

  const std::vector<Tensor>& outputs() const { return outputs_; }
  const std::vector<View>& output_views() const { return output_views_; }
  /// Of a value that is not the user's, only the first.
  std::span<const Occurrence> occurrences(ir::ValueId id) const;
  const Entry& entry(Index index) const { return entries_[index]; }
  const Buffer& buffer(Index index) const { return buffers_[index]; }
  bool is_tracked(const View& view) const;
  ThreadPool& pool() const { return pool_; }

  size_t segment_count() const { return starts_.size() - 1; }
  size_t segment_of(Index entry) const;
  /// Its first entry, and the one after its last.
  std::pair<Index, Index> entries_in(size_t segment) const {
    return {starts_[segment], starts_[segment + 1]};
  }
  /// How much may stay in memory beside a segment: at most what the largest segment holds.
  int64_t allowance() const { return allowance_; }
  /// Of all the run's results.
  int64_t total_bytes() const { return total_bytes_; }

  /// Drops what was kept for another segment.
  void focus(size_t segment);
  size_t focused() const { return focused_; }
  /// Recomputes it if it is not at hand.
  Tensor load(const View& view);

 private:
  class Recorder;

  /// What becomes of an entry's results.
  struct Retention {
    int64_t bytes = 0;
    Index last_reader = 0;
    /// False if its results have gaps or overlap, so that a copy would not be laid out alike.
    bool is_dense = true;
    bool is_paged_out = false;
  };

  std::vector<Tensor> compute(Index index) override;
  bool keep(Index entry, std::vector<Tensor>& results) override;
  void cut(SegmentLimits limits);
  void release_checkpoints();

  ThreadPool& pool_;
  std::vector<Entry> entries_;
  std::vector<Retention> retentions_;
  std::vector<Buffer> buffers_;
  std::vector<std::vector<Occurrence>> occurrences_;
  std::vector<Tensor> outputs_;
  std::vector<View> output_views_;

  std::vector<Index> starts_;
  int64_t allowance_ = 0;
  int64_t total_bytes_ = 0;
  int64_t resident_checkpoint_bytes_ = 0;
  size_t focused_ = 0;
  size_t last_computed_ = 0;
  std::vector<Index> kept_for_focus_;
  /// The paged-out checkpoints whose pages may be in memory.
  std::set<Index> paged_in_;
};

/// A checkpoint or a gradient that is smaller than this is never paged out.
inline constexpr int64_t kSmallestPagedBytes = 128 << 10;

}  // namespace narrowcast::reference
