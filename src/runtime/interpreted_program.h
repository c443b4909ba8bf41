#pragma once

#include "runtime/program.h"
#include "runtime/schedule.h"

namespace narrowcast::runtime {

/// The Program of a back end that has a kernel for each node of a lowered module.
class InterpretedProgram final : public Program {
 public:
  /// `lenient` lists the inputs that it takes_any_byte_for_true().
  InterpretedProgram(const ir::Module& module, KernelFactory make_kernel,
                     std::vector<size_t> lenient = {});
  ~InterpretedProgram() override;

  std::vector<Tensor> run(std::span<const Tensor> inputs, ThreadPool& pool,
                          Observer* observer = nullptr) const override;
  bool takes_any_byte_for_true(size_t input) const override {
    return std::ranges::count(lenient_, input) > 0;
  }
  /// Its state appends to carried tensors in place.
  std::unique_ptr<State> start(Links links) const override;

  /// Runs the main block from a step on, and keeps no workspace. `values` are constants() and the
  /// values that are alive before that step, by id. The results may be views of anything.
  std::vector<Tensor> resume(size_t first_step, std::vector<Tensor> values,
                             std::span<const Tensor> inputs, ThreadPool& pool,
                             Observer& observer) const;

  const Block& main() const { return main_; }
  std::span<const ir::Type> types() const { return types_; }
  const std::vector<Tensor>& constants() const { return constants_; }

  /// The size of the buffers that finished runs have left for the next.
  int64_t workspace_bytes() const;

 private:
  struct Workspace;
  class AppendingState;

  std::unique_ptr<Workspace> take_workspace() const;
  void give_back(std::unique_ptr<Workspace> workspace) const;

  std::vector<size_t> lenient_;
  Block main_;
  std::vector<ir::Type> types_;
  /// The operands that are constants, by id.
  std::vector<Tensor> constants_;
  /// Guarded by fork_safe_mutex().
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace narrowcast::runtime
