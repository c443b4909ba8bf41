#pragma once

#include <mutex>

#include "narrowcast/session.h"
#include "runtime/program.h"

namespace narrowcast {

/// Runs a module that has variables. Each becomes a hidden input and output, linked in one State,
/// which runs take turns at.
class StatefulProgram final : public runtime::Program {
 public:
  using Compiler = FunctionRef<std::unique_ptr<runtime::Program>(ir::Module)>;

  StatefulProgram(ir::Module module, Mode mode, Compiler compile);

  std::vector<Tensor> run(std::span<const Tensor> inputs, ThreadPool& pool,
                          runtime::Observer* observer) const override;

  NamedTensors variables() const;
  /// Those that `values` does not name return to the module's initial values.
  void reset(const NamedTensors& values);

 private:
  std::vector<Port> ports_;
  runtime::Links links_;
  /// By the position of the input. Those that are not variables are absent.
  std::vector<Tensor> initial_;
  std::unique_ptr<runtime::Program> program_;

  mutable std::mutex mutex_;
  /// The same, since the last reset.
  std::vector<Tensor> start_;
  std::unique_ptr<runtime::State> state_;
};

}  // namespace narrowcast
