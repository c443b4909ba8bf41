#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"

namespace narrowcast::analysis {

/// Stands in for an infinite harm, so that harms can be added up and compared.
inline constexpr double kWorstHarm = 1e6;

/// Checks first-order `estimates` of the harm, in squared error, that each of some nodes does, and
/// corrects them. `measure` gives the true harm of a group, by position. Errors from different
/// nodes are close to independent, so their squares add up: a group is split only if it does far
/// more harm than its estimates explain, and more than is `negligible`. Finding k such nodes among
/// n takes about k log n measurements.
void check_estimates(std::span<double> estimates, double negligible,
                     FunctionRef<double(size_t first, size_t count)> measure);

}  // namespace narrowcast::analysis
