#pragma once

#include "ir/module.h"

namespace narrowcast::analysis {

/// An output whose rows were picked by computed scores, as detections are. The least error can swap
/// two of its rows, and add or drop one.
struct Selection {
  /// How many a TopK picked, or kDynamic.
  int64_t count = kDynamic;
  /// The output's shape, as far as it is known before a run.
  std::optional<Shape> shape;
};

/// By output.
using Selections = std::vector<std::optional<Selection>>;

Selections find_selections(const ir::Module& module);

/// By value: whether it follows from a layer's values, unlike a length or an input's mask.
std::vector<bool> find_computed_values(const ir::Module& module);

}  // namespace narrowcast::analysis
