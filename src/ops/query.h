#pragma once

#include <span>

#include "ir/module.h"

namespace narrowcast::ops {

using ir::Op;

/// A node, with what is known of its operands: part of their shapes when a model is loaded, or all
/// of them when it runs. One type rule serves both, so the two cannot disagree.
class Query {
 public:
  /// Before running. Without `with_shapes`, only element types are known.
  Query(const ir::Node& node, const ir::Module& module, bool with_shapes = true)
      : node_(node), module_(&module), with_shapes_(with_shapes) {}
  /// While running. An absent operand is a null pointer.
  Query(const ir::Node& node, std::span<const Tensor* const> operands)
      : node_(node), operands_(operands) {}

  const ir::Node& node() const { return node_; }
  const ir::Attributes& attributes() const { return node_.attributes; }
  size_t count() const { return node_.inputs.size(); }
  bool has(size_t index) const { return node_.input(index) != ir::kAbsent; }

  DType dtype(size_t index) const;
  /// Null where the operand is absent or its rank is unknown.
  const Shape* shape(size_t index) const;
  /// Null where the operand is absent or its elements are unknown.
  const Tensor* data(size_t index) const;
  /// The elements of an operand that holds sizes or axes, if they are known.
  std::optional<Dims> dims(size_t index) const;
  /// The number of elements of an operand, or kDynamic.
  int64_t size(size_t index) const;

 private:
  const ir::Node& node_;
  const ir::Module* module_ = nullptr;
  bool with_shapes_ = true;
  std::span<const Tensor* const> operands_;
};

/// The type of a node's result number `output`. It fails if the operands do not fit the operator.
using TypeRule = ir::Type (*)(const Query& query, size_t output);

/// The size that two dimensions agree on, either of which may be dynamic. Fails if they differ.
int64_t agreed_size(int64_t first, int64_t second, std::string_view what);

/// `axes` counted from the front. Fails on one that is repeated or out of range.
Dims resolve_axes(const Dims& axes, int64_t rank);

}  // namespace narrowcast::ops
