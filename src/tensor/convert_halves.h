#pragma once

#include <cstdint>

#include "formats/half.h"

namespace narrowcast {

/// Between double and a 16-bit float. Strict mode does this after every node, so it is compiled
/// for each instruction set.
template <class From, class To>
void convert_halves(const From* source, To* target, int64_t count);

}  // namespace narrowcast
