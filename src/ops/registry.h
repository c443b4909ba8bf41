#pragma once

#include <initializer_list>

#include "ops/query.h"

namespace narrowcast::ops {

class Expansion;

/// What an operator does to its first operand, as far as precision is concerned.
enum class Role : uint8_t {
  kArithmetic,
  /// Sums products of two operands.
  kProduct,
  /// Rearranges or selects elements, and so never rounds.
  kMovement,
  /// Reads only a shape, or makes a tensor from one.
  kShape,
  /// Hands tensors on whole: through branches and loops, or in sequences and optionals.
  kControl,
};

/// An operator, in the form that the newest opset gives it. A core operator has a type rule and a
/// reference kernel. Any other has an expansion into simpler operators, which defines it.
struct Definition {
  Op op;
  TypeRule infer = nullptr;
  void (*expand)(Expansion&) = nullptr;
  Role role = Role::kArithmetic;
  /// For an operator of another domain, the ONNX operator that does the same to floats.
  std::optional<Op> onnx_equivalent;
  /// For a product that is counted unlike any of ONNX's, from the shapes of its two operands and
  /// its result.
  double (*multiply_adds)(const Shape& a, const Shape& b, const Shape& result) = nullptr;
  /// Whether some operands make the whole run unpredictable. Such a node must run even if nothing
  /// reads its results, unless its "proven" attribute says that they cannot occur.
  bool has_preconditions = false;
};

constexpr Definition core(Op op, TypeRule infer, Role role = Role::kArithmetic) {
  return {op, infer, nullptr, role};
}
constexpr Definition expanded(Op op, void (*expand)(Expansion&), Role role = Role::kArithmetic) {
  return {op, nullptr, expand, role};
}

/// Fused operators have neither a rule nor an expansion.
const Definition& definition(Op op);

/// The ONNX operator that does to floats what `op` does, or else `op` itself.
inline Op canonical(Op op) { return definition(op).onnx_equivalent.value_or(op); }

/// The shape of a core node's first result, while it runs.
Shape result_shape(const Query& query);

// The families, each beside its rules or expansions.
std::span<const Definition> elementwise_rules();
std::span<const Definition> movement_rules();
std::span<const Definition> container_rules();
std::span<const Definition> reduction_rules();
std::span<const Definition> product_rules();
std::span<const Definition> resize_rules();
std::span<const Definition> selection_rules();
std::span<const Definition> image_rules();
std::span<const Definition> random_operators();
std::span<const Definition> signal_operators();
std::span<const Definition> activation_expansions();
std::span<const Definition> einsum_expansions();
std::span<const Definition> experimental_expansions();
std::span<const Definition> gguf_expansions();
std::span<const Definition> ml_expansions();
std::span<const Definition> packing_expansions();
std::span<const Definition> image_expansions();
std::span<const Definition> indexing_expansions();
std::span<const Definition> attention_expansions();
std::span<const Definition> normalization_expansions();
std::span<const Definition> product_expansions();
std::span<const Definition> recurrence_definitions();
std::span<const Definition> recurrent_expansions();
std::span<const Definition> stateful_expansions();
std::span<const Definition> tensor_expansions();

}  // namespace narrowcast::ops
