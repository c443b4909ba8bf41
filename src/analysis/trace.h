#pragma once

#include <map>
#include <random>

#include "reference/tape.h"

// What each node alone does to a model's outputs. Rank by adjoint, check by replay.
namespace narrowcast::analysis {

/// Tensors by the original's value ids. A value inside a Loop has one for each iteration.
using Values = std::map<ir::ValueId, std::vector<Tensor>>;

/// For each value of a narrowed module, the original's value that it stands for, or kAbsent.
using Pairing = ir::ValueIds;

/// One sample's run through the original in precise mode, with all its values.
class Trace {
 public:
  /// `precise` is compiled from a module of `user_values` values, and must outlive the trace.
  Trace(const runtime::Program& precise, size_t user_values, std::vector<Tensor> inputs,
        ThreadPool& pool);

  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& outputs() const { return recorder_.results(); }
  const Values& values() const { return recorder_.values; }

  /// Runs `narrowed`, and returns its paired values. With `isolated`, each is then replaced by the
  /// reference's, so that what is returned holds each node's own error and none from upstream.
  /// If the run fails, the values up to there are returned.
  Values run(const runtime::Program& narrowed, const Pairing& pairing,
             std::span<const Tensor> inputs, bool isolated) const;

  /// For each of `isolated` and each value id: the squared error that the value's own error would
  /// cause in the outputs, each of which is multiplied by its entry in `weights`. The estimate is
  /// of first order, leaves out elements that are not finite, and costs `probes` passes for all
  /// values.
  std::vector<std::vector<double>> estimate(std::span<const Values> isolated,
                                            FunctionRef<std::vector<Tensor>()> seeds, int probes);

  /// The outputs when just the values `chosen` have their own errors. Fails if that run does.
  std::vector<Tensor> replay(const Values& isolated, std::span<const ir::ValueId> chosen) const;

 private:
  struct Recorder final : reference::Tape {
    explicit Recorder(size_t user_values) : Tape(user_values), count(user_values) {}
    void on_value(ir::ValueId id, Tensor& tensor) override;

    size_t count;
    Values values;
  };

  const runtime::Program& precise_;
  std::vector<Tensor> inputs_;
  ThreadPool& pool_;
  Recorder recorder_;
};

}  // namespace narrowcast::analysis
