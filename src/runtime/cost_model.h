#pragma once

#include "formats/encoding.h"
#include "ir/module.h"

namespace narrowcast::runtime {

/// One run of a product, or of a node that reads a table, in the formats that it might be given.
struct Job {
  const ir::Node& node;
  /// Of its first operand, of its first weights, and of its first result.
  Shape input;
  Shape filters;
  Shape result;
  double multiply_adds = 0;
  double weight_count = 0;
  Encoding activations;
  Encoding weights;
  /// Whether the input's channels are scaled, and rotated, before they are rounded.
  bool is_smoothed = false;
  bool is_rotated = false;
  /// How many nodes read the input, and so may share the cost of rounding it.
  int readers = 1;
  /// How many weights the whole model multiplies, which decides the cache that they are read from.
  double model_weights = 0;
};

/// The time that an engine takes for a job on one core, in a unit of its own. It depends on the
/// kind of processor, and on nothing that is measured when it is called.
using CostModel = double (*)(const Job&);

}  // namespace narrowcast::runtime
