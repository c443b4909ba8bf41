#pragma once

#include "analysis/isolated_run.h"
#include "reference/reference.h"

namespace narrowcast::analysis {

/// An original and some narrowed versions of it, compiled for tracing.
class TracedModules {
 public:
  struct Narrowed {
    std::unique_ptr<runtime::InterpretedProgram> strict;
    Pairing pairing;
    /// The original's values whose errors are wanted.
    ir::ValueIds ranked;
  };

  explicit TracedModules(const ir::Module& original,
                         reference::Sums sums = reference::Sums::kDouble);

  /// Adds a module whose values keep the original's ids.
  void add(ir::Module narrowed, ir::ValueIds ranked);
  void add(ir::Module narrowed, ir::ValueIds ranked, Pairing pairing, Rounding rounding);

  const runtime::InterpretedProgram& precise() const { return *precise_; }
  size_t value_count() const { return value_count_; }
  const std::vector<Narrowed>& narrowed() const { return narrowed_; }

 private:
  std::unique_ptr<runtime::InterpretedProgram> precise_;
  size_t value_count_;
  reference::Sums sums_;
  std::vector<Narrowed> narrowed_;
};

/// One sample's run through the original in precise mode, and what each node of each narrowed
/// module makes of the same operands. Tensors are recomputed as they are asked for, which is
/// quickest in the order of the run or against it.
class Trace {
 public:
  /// `modules` must outlive it. The narrowed ones may take their inputs in other types.
  Trace(const TracedModules& modules, std::vector<Tensor> inputs,
        std::vector<Tensor> narrowed_inputs, ThreadPool& pool,
        reference::SegmentLimits limits = {});
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  const TracedModules& modules() const { return modules_; }
  reference::Tape& tape() { return tape_; }
  IsolatedRun& isolated(size_t narrowed) { return isolated_[narrowed]; }

  /// An occurrence of one of the original's values, whose segment comes into focus.
  Tensor reference(ir::ValueId id, size_t occurrence);
  /// The same, with the error of its own node in a narrowed module, as IsolatedRun::local_result.
  Tensor local_result(size_t narrowed, ir::ValueId id, size_t occurrence);

  /// Runs a narrowed module as it is, and shows `visit` each paired result beside the reference's.
  /// If the run fails, it has seen those before that.
  void compare(size_t narrowed,
               FunctionRef<void(ir::ValueId, const Tensor& got, const Tensor& reference)> visit);

  /// The original's outputs when just the values `chosen` have their local errors. It starts at the
  /// first of them, and fails if that run does.
  std::vector<Tensor> replay(size_t narrowed, std::span<const ir::ValueId> chosen);

 private:
  void focus_on(ir::ValueId id, size_t occurrence);
  bool load_values_before(size_t step, std::vector<Tensor>& values);

  const TracedModules& modules_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> narrowed_inputs_;
  reference::Tape tape_;
  std::deque<IsolatedRun> isolated_;
};

}  // namespace narrowcast::analysis
