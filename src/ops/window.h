#pragma once

#include "ir/attributes.h"

namespace narrowcast::ops {

/// The geometry of a convolution or pool, with one entry for each spatial axis. Output position
/// o and tap t read input position o * strides + t * dilations - before.
struct Window {
  Dims input;
  Dims kernel;
  Dims strides;
  Dims dilations;
  Dims before;
  Dims after;
  Dims output;
};

/// Where an input size is dynamic, so is the output's.
Window window(const ir::Attributes& attributes, const Dims& input, const Dims& kernel);

/// For a pool, whose kernel is an attribute. `input` is the whole shape.
Window pool_window(const ir::Attributes& attributes, const Shape& input);

/// The window of the convolution that a ConvTranspose transposes: its `input` is the
/// ConvTranspose's output.
Window transposed_window(const ir::Attributes& attributes, const Dims& input, const Dims& kernel);

/// What AveragePool divides by at the output position `position`.
int64_t averaged_taps(const Window& window, const Dims& position, bool count_padding);

}  // namespace narrowcast::ops
