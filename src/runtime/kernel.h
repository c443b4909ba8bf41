#pragma once

#include <functional>
#include <span>

#include "base/thread_pool.h"
#include "ops/query.h"

namespace narrowcast::runtime {

/// One run of one node.
struct Call {
  const ir::Node& node;
  /// Null where an operand is absent.
  std::span<const Tensor* const> inputs;
  /// One for each of the node's outputs, for the kernel to set.
  std::span<Tensor> outputs;
  ThreadPool& pool;

  const Tensor& input(size_t index) const { return *inputs[index]; }
  const Tensor* optional(size_t index) const {
    return index < inputs.size() ? inputs[index] : nullptr;
  }
  const ir::Attributes& attributes() const { return node.attributes; }
  ops::Query query() const { return {node, inputs}; }
};

/// It may be called from several threads at once.
using Kernel = std::function<void(const Call&)>;

/// A back end's kernel for a node other than If and Loop. Whatever can be prepared once, such as
/// packed weights, is prepared here.
using KernelFactory = FunctionRef<Kernel(const ir::Module&, const ir::Node&)>;

}  // namespace narrowcast::runtime
