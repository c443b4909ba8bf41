#pragma once

#include <map>

#include "runtime/program.h"
#include "tosa/bounds.h"

namespace narrowcast::tosa {

/// Runs a TOSA graph in precise mode, and keeps what is needed to judge each of its outputs by the
/// bound of the operator that makes it.
class Trace : runtime::Observer {
 public:
  /// A graph output, traced back through any final RESHAPE, TRANSPOSE and IDENTITY.
  struct Subject {
    ir::ValueId value = ir::kAbsent;
    /// Null for an input or a constant.
    const ir::Node* node = nullptr;
    /// Those final nodes, from the output backwards.
    std::vector<const ir::Node*> views;
    /// False if an operand is an inexact intermediate value, which the implementation does not
    /// report. The specification then gives no bound.
    bool is_bounded = true;
  };

  /// `module` must outlive it.
  explicit Trace(const ir::Module& module);

  const std::vector<Subject>& subjects() const { return subjects_; }

  /// If `given` holds an implementation's outputs, nodes that read an output use the given value.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> given, ThreadPool& pool);

  /// Undoes the subject's `views` on a tensor shaped like its output.
  Tensor as_made(const Subject& subject, Tensor output) const;
  /// The inverse.
  Tensor as_output(const Subject& subject, Tensor made) const;

  /// These describe the last run.
  Tensor reference(const Subject& subject) const;
  Step step(const Subject& subject) const;

 private:
  void on_value(ir::ValueId id, Tensor& tensor) override;
  void find_unbounded();
  Tensor seen(ir::ValueId id) const;

  const ir::Module& module_;
  std::unique_ptr<runtime::Program> program_;
  std::vector<Subject> subjects_;
  std::map<ir::ValueId, Tensor> computed_;
  std::map<ir::ValueId, Tensor> given_;
};

}  // namespace narrowcast::tosa
