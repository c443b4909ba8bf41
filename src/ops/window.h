#pragma once

#include "ir/attributes.h"
#include "tensor/window.h"

namespace narrowcast::ops {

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
