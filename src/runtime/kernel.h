#pragma once

#include <any>
#include <functional>
#include <span>

#include "base/thread_pool.h"
#include "ops/query.h"
#include "tensor/arena.h"

namespace narrowcast::runtime {

/// What a product needs besides reading its operands and writing its results, for a profile.
struct Work {
  /// Multiply-adds in floats and in integers, by the operator's definition, however few the kernel
  /// makes.
  int64_t multiply_adds = 0;
  int64_t integer_multiply_adds = 0;
  int64_t weight_bytes = 0;

  Work operator+(const Work& other) const {
    return {multiply_adds + other.multiply_adds,
            integer_multiply_adds + other.integer_multiply_adds, weight_bytes + other.weight_bytes};
  }
};

/// One run of one node.
struct Call {
  const ir::Node& node;
  /// Null where an operand is absent.
  std::span<const Tensor* const> inputs;
  /// One for each of the node's outputs, for the kernel to set.
  std::span<Tensor> outputs;
  ThreadPool& pool;
  /// Kept for this node from run to run, by a Program. Only the reference's kernels run without
  /// one.
  std::any* memo = nullptr;
  /// The values that no later step reads.
  std::span<const ir::ValueId> dying;
  mutable Work work;
  /// Set where a back end has no kernel of its own, and borrows the reference's.
  mutable bool on_reference_kernel = false;

  const Tensor& input(size_t index) const { return *inputs[index]; }
  const Tensor* optional(size_t index) const {
    return index < inputs.size() ? inputs[index] : nullptr;
  }
  const ir::Attributes& attributes() const { return node.attributes; }
  ops::Query query() const { return {node, inputs}; }

  /// True if nothing but this call, through this one operand, can still see the operand's storage.
  bool may_overwrite(size_t index) const {
    return std::ranges::count(dying, node.inputs[index]) == 1 &&
           std::ranges::count(node.inputs, node.inputs[index]) == 1 &&
           Arena::is_only_view(input(index));
  }

  /// What `make` returns for the first operand's shape. It is called only when that has changed.
  template <class Make>
  const auto& for_this_shape(const Make& make) const {
    using Entry = std::pair<Shape, std::invoke_result_t<Make, Shape>>;
    const Shape& shape = input(0).shape();
    const Entry* kept = std::any_cast<Entry>(memo);
    return (kept && kept->first == shape ? *kept : memo->emplace<Entry>(shape, make(shape))).second;
  }
};

/// It may be called from several threads at once.
using Kernel = std::function<void(const Call&)>;

/// A back end's kernel for a node other than If and Loop. Whatever can be prepared once, such as
/// packed weights, is prepared here.
using KernelFactory = FunctionRef<Kernel(const ir::Module&, const ir::Node&)>;

}  // namespace narrowcast::runtime
