#pragma once

#include <gtest/gtest.h>

#include "properties/random_graph.h"

namespace narrowcast::test {

/// Passes if two sets of results of `graph` differ by no more than rounding explains. No fixed
/// tolerance suits graphs that cancel, compare and quantise, so each element has its own: how far
/// it moves in precise mode when each value is disturbed by a rounding error of its type.
testing::AssertionResult agree(const RandomGraph& graph, const std::vector<Tensor>& got,
                               const std::vector<Tensor>& expected);

}  // namespace narrowcast::test
