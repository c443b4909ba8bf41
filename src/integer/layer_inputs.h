#pragma once

#include "analysis/channel_ranges.h"
#include "analysis/gram.h"
#include "runtime/observer.h"

namespace narrowcast::integer {

/// What the samples show of a convolution's operand.
struct LayerInput {
  analysis::ChannelRanges channels;
  /// Of its windows, laid out as Convolution::weights are, unless it has groups or is very deep.
  /// With it, rounded weights can make up for each other.
  analysis::Gram gram;
  double windows = 0;
};

/// Gathers those of a module's convolutions and matrix products, while it runs.
class LayerInputs final : public runtime::Observer {
 public:
  /// The arguments must outlive it.
  LayerInputs(const ir::Module& module, ThreadPool& pool);

  void on_value(ir::ValueId id, Tensor& tensor) override;

  /// For the node with that result. Null if it has none.
  const LayerInput* of(ir::ValueId product) const;

 private:
  const ir::Module& module_;
  ThreadPool& pool_;
  /// By their operand.
  std::multimap<ir::ValueId, const ir::Node*> readers_;
  std::map<ir::ValueId, LayerInput> inputs_;
};

}  // namespace narrowcast::integer
