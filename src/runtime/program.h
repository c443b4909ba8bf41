#pragma once

#include <mutex>

#include "runtime/schedule.h"

namespace narrowcast::runtime {

/// Watches a run. It must not keep the tensors that it is shown.
class Observer {
 public:
  virtual ~Observer() = default;
  /// An input of a graph, or a result, has been set.
  virtual void on_value(ir::ValueId /*id*/, const Tensor& /*tensor*/) {}
  /// A kernel has run.
  virtual void on_step(const ir::Node& /*node*/, double /*seconds*/) {}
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
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace narrowcast::runtime
