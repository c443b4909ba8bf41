#pragma once

#include <map>

#include "runtime/program.h"
#include "tosa/bounds.h"

namespace narrowcast::tosa {

/// Runs a TOSA graph in precise mode, and keeps what is needed to judge each of its outputs by the
/// bound of the operator that makes it.
class Trace : runtime::Observer {
 public:
  /// One output, seen through any RESHAPE, TRANSPOSE and IDENTITY that it ends in.
  struct Subject {
    ir::ValueId value = ir::kAbsent;
    /// Null for an input or a constant.
    const ir::Node* node = nullptr;
    /// The nodes that it is seen through, from the output backwards.
    std::vector<const ir::Node*> views;
    /// False if the node reads what an implementation may have rounded in its own way unseen. The
    /// specification then has no bound for it.
    bool is_bounded = true;
  };

  /// `module` must outlive it.
  explicit Trace(const ir::Module& module);

  const std::vector<Subject>& subjects() const { return subjects_; }

  /// With `given`, an implementation's outputs, a node that reads an output reads the one given.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> given, ThreadPool& pool);

  /// A tensor like the subject's output, as its node gives it.
  Tensor as_made(const Subject& subject, Tensor output) const;
  /// The inverse.
  Tensor as_output(const Subject& subject, Tensor made) const;

  /// These are of the last run.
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
