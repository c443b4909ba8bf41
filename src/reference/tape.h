#pragma once

#include <unordered_map>

#include "runtime/program.h"

namespace narrowcast::reference {

/// Records a run in precise mode, and then carries adjoints back through it.
///
/// Adjoints belong to storage, not to values: all tracked storage is numbered as one long vector,
/// and a tensor's adjoint is the same view of that vector as the tensor is of its storage. So
/// views, branches and loop-carried values need no rule at all.
class Tape : public runtime::Observer {
 public:
  /// Tracks the results of the first `user_values` values, and whatever is computed from them.
  explicit Tape(size_t user_values) : user_values_(user_values) {}

  void on_step(const runtime::Call& call, double seconds) override;
  void on_stack(std::span<const Tensor> slices, const Tensor& stacked) override;
  void on_results(std::span<const Tensor> results) override;

  const std::vector<Tensor>& results() const { return results_; }

  /// Sets every adjoint from those of the results, which are FP64 or absent. The program that was
  /// recorded must still exist.
  void propagate(std::span<const Tensor> seeds, ThreadPool& pool);

  /// The adjoint of a tensor of the run, or nothing if it is not tracked.
  Tensor adjoint_of(const Tensor& tensor) const;

 private:
  struct Entry {
    /// Null for a copy of the one operand.
    const ir::Node* node;
    std::vector<Tensor> operands;
    Tensor result;
  };
  struct Place {
    const std::byte* start;
    int64_t number;
  };

  bool tracks(const Tensor& operand) const;
  void track(const Tensor& tensor);
  int64_t number_of(const Tensor& tensor) const;
  Tensor numbers_of(const Tensor& operand) const;
  void add_to(const Tensor& tensor, const Tensor& adjoint) const;
  void propagate_movement(const Entry& entry, const Tensor& adjoint, ThreadPool& pool) const;
  void propagate(Entry& entry, ThreadPool& pool) const;

  size_t user_values_;
  std::vector<Entry> entries_;
  std::vector<Tensor> results_;
  std::unordered_map<const void*, Place> places_;
  int64_t numbered_ = 1;  // Number zero stands for an element that is not tracked.
  Tensor adjoints_;
};

}  // namespace narrowcast::reference
