#pragma once

#include "ops/registry.h"

// TOSA's operators, as expansions into the core ones. A node has the specification's operands and
// attributes, which import has checked, and every shape is static. Beyond that:
// - A zero point or a MUL's shift that is a constant zero is left out.
// - "to" is the type of the result, where that is not the first operand's. It and "acc_type" are
//   numbered as DType is.
// - "proven" says that no operand can break a REQUIRE, so none is checked.
namespace narrowcast::ops::tosa {

inline constexpr int64_t kIgnoreNans = 2;
inline constexpr int64_t kBilinear = 2;
inline constexpr int64_t kInexactRound = 2;
inline constexpr int64_t kDoubleRound = 3;

/// The attributes of the Conv or pool, on an image with its channels first, that has the window of
/// a TOSA node.
ir::Attributes onnx_window(const ir::Attributes& attributes);

/// All of the families below.
std::vector<Definition> definitions();

std::span<const Definition> elementwise_expansions();
std::span<const Definition> fixed_point_expansions();
std::span<const Definition> movement_expansions();
std::span<const Definition> product_expansions();
std::span<const Definition> reduction_expansions();
std::span<const Definition> resize_expansions();

}  // namespace narrowcast::ops::tosa
