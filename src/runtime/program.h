#pragma once

#include <memory>

#include "runtime/schedule.h"

namespace narrowcast::runtime {

/// Watches a run.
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

/// A lowered module, ready to run at any input sizes and from several threads at once.
/// This is all that a back end hands to the layers above it.
class Program {
 public:
  Program(const ir::Module& module, KernelFactory make_kernel);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// `inputs` must match the module's ports. The results are row-major and share no storage.
  std::vector<Tensor> run(std::span<const Tensor> inputs, ThreadPool& pool,
                          Observer* observer = nullptr) const;

  /// The size of the buffers that runs have used so far.
  int64_t workspace_bytes() const;

 private:
  struct Workspace;

  Block main_;
  std::vector<ir::Type> types_;
  /// The operands that are constants, by id.
  std::vector<Tensor> constants_;
  /// Guarded by fork_safe_mutex().
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace narrowcast::runtime
