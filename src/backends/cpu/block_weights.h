#pragma once

#include "kernels/panels.h"
#include "rewrite/rewriter.h"

namespace narrowcast::cpu {

/// The matrix behind `value`, if that is constant codes with a scale for each block of a column,
/// and the kernels can read it so. Files spell it as a DequantizeLinear, or as a Cast and a Mul.
std::optional<kernels::BlockWeights> find_block_weights(const Rewriter& rw, ValueId value);

}  // namespace narrowcast::cpu
