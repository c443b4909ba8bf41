#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

namespace narrowcast {

/// Called during long work, on the caller's thread. `total` is zero where it is not known.
/// For a conversion, `stage` names the step, and `done` is an estimate over all the steps.
/// Throwing from it cancels the work.
using Progress = std::function<void(std::string_view stage, size_t done, size_t total)>;

}  // namespace narrowcast
