#pragma once

#include "reference/tape.h"

namespace narrowcast::analysis {

/// For each value of a narrowed module, the original's value that it stands for, or kAbsent.
using Pairing = ir::ValueIds;

/// A narrowed module's run in which each paired value is replaced by the reference's as soon as it
/// is computed. What a node computes then holds its own error, and none from upstream.
///
/// The run is only unrolled, along the branches and iterations that it takes. Nothing is computed
/// until it is asked for, so results can be had in any order, a segment of the tape at a time.
class IsolatedRun final : private reference::LazySteps {
 public:
  /// `narrowed` and `tape` must outlive it.
  IsolatedRun(const runtime::InterpretedProgram& narrowed, const Pairing& pairing,
              std::span<const Tensor> inputs, reference::Tape& tape);

  /// What the narrowed module computes for an occurrence of the original's value `id`. No tensor if
  /// it has no such result, or one of another shape, or fails.
  Tensor local_result(ir::ValueId id, size_t occurrence);

 private:
  class Unroller;

  /// A result of a step, or else a tensor that lies elsewhere, or else an absent operand.
  struct Source {
    Index step = -1;
    int32_t result = 0;
    const Tensor* given = nullptr;
  };

  /// It calls a kernel, or else reads the reference, or else stacks its operands.
  struct Step {
    const runtime::Step* call = nullptr;
    const reference::Tape::View* reference = nullptr;
    DType dtype = DType::kNone;
    std::vector<Source> operands;
    /// The longest chain of steps that computing it takes.
    int32_t depth = 0;
    int32_t readers = 0;
  };

  Index add(Step step);
  Tensor load(Source source);
  std::vector<Tensor> compute(Index index) override;
  bool keep(Index index, std::vector<Tensor>& results) override;

  reference::Tape& tape_;
  std::vector<Step> steps_;
  /// The inputs, and the counters of Loops.
  std::deque<Tensor> given_;
  /// By the original's id and the occurrence.
  std::vector<std::vector<Source>> local_results_;
  size_t segment_ = 0;
  std::vector<Index> kept_for_segment_;
};

}  // namespace narrowcast::analysis
