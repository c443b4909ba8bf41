#pragma once

#include <mutex>

#include "narrowcast/session.h"
#include "runtime/program.h"

namespace narrowcast {

/// The state that a session keeps for a TOSA graph. Runs take turns at it.
class Variables {
 public:
  /// Gives `module` one more input and one more output for each of its variables.
  Variables(ir::Module& module, Mode mode);

  /// Runs a program that was compiled from that module. A run that fails changes nothing.
  std::vector<Tensor> run(const runtime::Program& program, std::span<const Tensor> inputs,
                          ThreadPool& pool);

  NamedTensors get() const;
  /// Those that `values` does not name return to their first values.
  void reset(const NamedTensors& values);

 private:
  std::vector<Port> ports_;
  std::vector<Tensor> first_;
  mutable std::mutex mutex_;
  std::vector<Tensor> values_;
};

}  // namespace narrowcast
