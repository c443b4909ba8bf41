#pragma once

#include "language/convert/rounder.h"

namespace narrowcast::language {

/// The model with each matrix in its one of `widths`, as it would be read back from a file, and the
/// size of that file.
std::pair<ir::Module, int64_t> assemble(const Matrices& matrices, Rounder& rounder,
                                        std::span<const int> widths, const Arithmetic& arithmetic);

}  // namespace narrowcast::language
