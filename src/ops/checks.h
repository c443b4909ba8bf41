#pragma once

#include <initializer_list>

#include "ops/query.h"

// What type rules and expansions check of their attributes and operands.
namespace narrowcast::ops {

/// The value of a text attribute, which must be one of `allowed`. The first is its default.
std::string_view choice(const ir::Attributes& attributes, std::string_view name,
                        std::initializer_list<std::string_view> allowed);

/// The value of an integer attribute that counts something, from `least` to 2^24.
int64_t count_attribute(const ir::Attributes& attributes, std::string_view name, int64_t absent,
                        int64_t least = 1);

/// The shape of operand `index`, which must fit `expected`, with the sizes that either gives.
Shape fitted_shape(const Query& query, size_t index, const Shape& expected, std::string_view what);

/// The value of an operand that holds one size of at least `least`, or kDynamic if it is unknown.
int64_t size_operand(const Query& query, size_t index, int64_t least, std::string_view what);

/// The shape of the first operand, with elements of `dtype`.
ir::Type shaped_like_first(const Query& query, DType dtype);
/// The rule for a result with the type and shape of the first operand.
inline ir::Type like_first(const Query& query, size_t) {
  return shaped_like_first(query, query.dtype(0));
}

}  // namespace narrowcast::ops
