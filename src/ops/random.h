#pragma once

#include "ops/query.h"

namespace narrowcast::ops {

/// An attribute that tells apart random nodes with no seed. It is never written to a file.
inline constexpr char kStream[] = "stream";

/// Whether a core operator draws noise. After its own operands, such a node takes the iteration
/// number of each loop around it.
constexpr bool draws_noise(Op op) {
  return op == Op::RandomNormal || op == Op::RandomNormalLike || op == Op::RandomUniform ||
         op == Op::RandomUniformLike;
}

}  // namespace narrowcast::ops
