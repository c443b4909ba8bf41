#pragma once

#include <optional>
#include <string>
#include <vector>

#include "narrowcast/dtype.h"
#include "narrowcast/shape.h"

namespace narrowcast {

/// An input or output as its model declares it.
struct Port {
  std::string name;
  DType dtype = DType::kNone;
  /// Absent where even the rank is unknown. For a sequence, that of each of its tensors.
  std::optional<Shape> shape;
  /// For each dimension, a name such as "batch", or nothing.
  std::vector<std::string> dimension_names;

  bool operator==(const Port&) const = default;

  bool admits(const Shape& actual) const;
  /// Such as "int64 [batch, 128]".
  std::string describe_type() const;
};

}  // namespace narrowcast
