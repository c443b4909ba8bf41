#include "ops/checks.h"

#include <fmt/ranges.h>

#include "base/errors.h"
#include "tensor/reader.h"

namespace narrowcast::ops {

std::string_view choice(const ir::Attributes& attributes, std::string_view name,
                        std::initializer_list<std::string_view> allowed) {
  const std::string_view value = attributes.text(name, *allowed.begin());
  if (std::ranges::find(allowed, value) == allowed.end()) {
    fail("{} {} is not {} or {}", name, in_quotes(value),
         fmt::join(allowed.begin(), allowed.end() - 1, ", "), *(allowed.end() - 1));
  }
  return value;
}

int64_t count_attribute(const ir::Attributes& attributes, std::string_view name, int64_t absent,
                        int64_t least) {
  constexpr int64_t kLargest = int64_t{1} << 24;
  const int64_t value = attributes.integer(name, absent);
  if (value < least || value > kLargest) {
    fail("{} is {}; expected {} to {}", name, value, least, kLargest);
  }
  return value;
}

Shape fitted_shape(const Query& query, size_t index, const Shape& expected, std::string_view what) {
  if (!query.shape(index)) return expected;
  Shape shape = *query.shape(index);
  const auto fits = [](int64_t a, int64_t b) { return a == b || a == kDynamic || b == kDynamic; };
  if (!std::ranges::equal(shape, expected, fits)) {
    fail("the shape of {} is {}; expected {}", what, to_string(shape), to_string(expected));
  }
  std::ranges::transform(shape, expected, shape.begin(), std::ranges::max);
  return shape;
}

int64_t size_operand(const Query& query, size_t index, int64_t least, std::string_view what) {
  constexpr int64_t kLargest = int64_t{1} << 40;
  if (!query.data(index)) return kDynamic;
  const auto size = with_context(what, [&] { return scalar_of<int64_t>(*query.data(index)); });
  if (size < least || size > kLargest) fail("{} cannot be {}", what, size);
  return size;
}

ir::Type shaped_like_first(const Query& query, DType dtype) {
  const Shape* shape = query.shape(0);
  return shape ? ir::Type{dtype, *shape} : ir::Type{dtype};
}

}  // namespace narrowcast::ops
