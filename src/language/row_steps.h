#pragma once

#include <functional>

#include "language/footprint.h"
#include "language/row_buffers.h"

// The nodes of a token graph that treat each token alone, bound to their buffers.
namespace narrowcast::language {

/// Works on rows `first` to `end` - 1. Several threads may call it at once, for different rows.
using RowStep = std::function<void(int64_t first, int64_t end)>;

struct RowSteps {
  std::vector<RowStep> steps;
  Footprint footprint;
};

class RowStepBinder {
 public:
  /// The arguments must outlive it, but not the steps.
  RowStepBinder(const ir::Module& module, RowBuffers& buffers)
      : module_(module), buffers_(buffers) {}

  /// Places the node's results, and adds its steps. A view has none.
  void bind(const ir::Node& node);

  /// `value` as [kMostRows, elements], each row's side by side. That may add a step.
  Tensor flat(ir::ValueId value);

  /// Those that were added since the last call.
  RowSteps take() { return std::exchange(bound_, {}); }

 private:
  template <class Step>
  void add(Step step);
  void add_copy(const Tensor& from, const Tensor& to);
  bool bind_view(const ir::Node& node);
  void bind_chain(const ir::Node& node);
  void bind_concat(const ir::Node& node);
  void bind_lookup(const ir::Node& node);
  void bind_reference(const ir::Node& node);
  template <class Function>
  void bind_row_function(const ir::Node& node, const Function& function);

  const ir::Module& module_;
  RowBuffers& buffers_;
  RowSteps bound_;
};

}  // namespace narrowcast::language
