#pragma once

#include <vector>

#include "narrowcast/tensor.h"

namespace narrowcast::reference {

/// A graph of steps whose results are computed when they are asked for. Only some are kept, and the
/// others are computed again from those.
class LazySteps {
 public:
  using Index = int32_t;

  virtual ~LazySteps() = default;

 protected:
  /// `needs` are earlier steps.
  Index add_step(std::vector<Index> needs);
  const std::vector<Index>& needs(Index step) const { return steps_[step].needs; }

  /// Runs the steps that are missing, in their order. A result that is not kept is dropped after
  /// the last of them that reads it.
  Tensor evaluate(Index step, size_t result);

  /// Empty unless the step is kept, or is needed by the one that is being computed.
  const std::vector<Tensor>& held(Index step) const { return steps_[step].results; }
  void drop(Index step) { steps_[step].results = {}; }

 private:
  struct Step {
    std::vector<Index> needs;
    std::vector<Tensor> results;
    /// During evaluate(): how many reads of it are still to come, if it is to be dropped then.
    int32_t reads_left = 0;
  };

  /// One result or more.
  virtual std::vector<Tensor> compute(Index step) = 0;
  /// Whether to keep what compute() has returned. It may swap the results for equal ones.
  virtual bool keep(Index step, std::vector<Tensor>& results) = 0;

  std::vector<Index> find_missing(Index target);

  std::vector<Step> steps_;
};

}  // namespace narrowcast::reference
