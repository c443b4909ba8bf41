#pragma once

#include "analysis/calibration.h"

namespace narrowcast::search {

/// By value: whether a size is rounded from it, however many layers later, as a voice's length is
/// from its durations. The least error can change such a size, on a sample that no trial has seen.
/// A number of selected rows, such as detections, is no such size.
/// None is marked if they are most of the model's work; then only trials can tell.
std::vector<bool> find_size_deciders(const ir::Module& module,
                                     const analysis::Calibration& calibration);

}  // namespace narrowcast::search
