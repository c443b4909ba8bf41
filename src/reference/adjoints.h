#pragma once

#include <unordered_map>

#include "reference/tape.h"

namespace narrowcast::reference {

/// The gradients of one function of a tape's outputs, on their way back through it.
///
/// Adjoints belong to storage, not to values: a tensor's adjoint is the same view of its buffer's
/// adjoint as the tensor is of its buffer. So views, branches and loop-carried values need no rule.
class Adjoints {
 public:
  /// Called with a buffer's adjoint when that is complete. Buffers whose adjoint is zero because no
  /// gradient reaches them are left out.
  using Visitor = FunctionRef<void(Tape::Index buffer, const Tensor& adjoint)>;

  /// `seeds` are the outputs' adjoints, which are FP64 or absent. `tape` must outlive it.
  Adjoints(Tape& tape, std::span<const Tensor> seeds);

  /// Carries the adjoints back through one segment, and drops those of its buffers. Segments must
  /// come last to first.
  void propagate(size_t segment, Visitor visit);

  /// Pages out the adjoints that are left for earlier segments, as far as they exceed `bytes`.
  void limit_memory(int64_t bytes);

 private:
  struct Sum {
    Tensor elements;
    /// False while it may share its storage, or lies in a file.
    bool is_writable = false;
    bool is_paged_out = false;
  };

  double* writable(Tape::Index buffer);
  void add_to(const Tape::View& view, const Tensor& addend);
  void propagate_movement(const Tape::Entry& entry, const Tensor& adjoint);
  void propagate(const Tape::Entry& entry, const Tensor& adjoint);

  Tape& tape_;
  std::unordered_map<Tape::Index, Sum> sums_;
};

}  // namespace narrowcast::reference
