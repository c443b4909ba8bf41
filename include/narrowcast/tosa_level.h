#pragma once

#include <cstdint>

namespace narrowcast {

/// The limits on kernels, strides, scales, sizes and nesting within which a TOSA graph must stay.
enum class TosaLevel : uint8_t { kNone, k8K };

}  // namespace narrowcast
