#pragma once

#include "rewrite/rewriter.h"

namespace narrowcast::passes {

/// The part of `lift` that makes a Rotate of
///   Reshape(MatMul(Reshape(x, [0, ..., blocks, size]), H), [0, ..., blocks * size]),
/// where H is a Hadamard matrix, or the Kronecker product of two. kAbsent for any other Reshape.
ValueId lift_rotation(Rewriter& rw, const Node& reshape);

}  // namespace narrowcast::passes
