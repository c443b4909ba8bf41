#pragma once

#include <vector>

#include "ops/window.h"

// Which input elements each output element reads, for kernels and their adjoints alike.
namespace narrowcast::reference {

inline constexpr int64_t kPadding = -1;

/// For each tap and then each output position: the input position that it reads, or kPadding.
std::vector<int64_t> tap_sources(const Window& w);

}  // namespace narrowcast::reference
