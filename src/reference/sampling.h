#pragma once

#include <vector>

#include "ops/resize.h"
#include "ops/window.h"

// Which input elements each output element reads, for kernels and their adjoints alike.
namespace narrowcast::reference {

inline constexpr int64_t kPadding = -1;

/// For each tap and then each output position: the input position that it reads, or kPadding.
std::vector<int64_t> tap_sources(const ops::Window& w);

/// For each output position of a Resize along an axis of `length`: the coordinate that it reads.
/// A fraction mixes two neighbours.
std::vector<double> resize_coordinates(const ir::Attributes& attributes,
                                       const ops::Sampling& sampling, int64_t length);

}  // namespace narrowcast::reference
