#pragma once

#include "runtime/kernel.h"

namespace narrowcast::runtime {

/// Watches a run of a program that is interpreted. Another engine's program ignores it.
class Observer {
 public:
  virtual ~Observer() = default;
  /// An input of a graph, or a result, is about to be set. It may be swapped for another of its
  /// type.
  virtual void on_value(ir::ValueId /*id*/, Tensor& /*tensor*/) {}
  /// A kernel has run.
  virtual void on_step(const Call& /*call*/, double /*seconds*/) {}
  /// A Loop has copied its iterations' results into one tensor.
  virtual void on_stack(std::span<const Tensor> /*slices*/, const Tensor& /*stacked*/) {}
  /// The run has ended with these, which are yet to be copied out.
  virtual void on_results(std::span<const Tensor> /*results*/) {}
};

}  // namespace narrowcast::runtime
