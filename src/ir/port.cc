#include "narrowcast/port.h"

#include "base/errors.h"

namespace narrowcast {

bool Port::admits(const Shape& actual) const {
  return !shape || std::ranges::equal(*shape, actual, [](int64_t declared, int64_t size) {
    return declared == kDynamic || declared == size;
  });
}

std::string Port::describe_type() const {
  const std::string type(name_of(dtype));
  if (!shape) return type + " of any shape";
  std::string sizes;
  size_t axis = 0;
  for (const int64_t size : *shape) {
    if (axis > 0) sizes += ", ";
    const bool named = axis < dimension_names.size() && !dimension_names[axis].empty();
    if (size != kDynamic) {
      sizes += std::to_string(size);
    } else {
      sizes += named ? printable(dimension_names[axis]) : "?";
    }
    ++axis;
  }
  return type + " [" + sizes + "]";
}

}  // namespace narrowcast
