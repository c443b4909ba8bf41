#pragma once

#include "properties/dice.h"

namespace narrowcast::test {

using ir::Op;

/// Adds a few nodes that read the float tensor `x`, and returns a float tensor. It fails if `x`
/// does not suit it.
using Motif = Term (*)(Dice& dice, Term x);

/// These keep the shape and the type of `x`.
std::span<const Motif> elementwise_motifs();
std::span<const Motif> movement_motifs();
std::span<const Motif> layer_motifs();

/// `x` quantised and dequantised.
Term fake_quantized(Dice& dice, Term x);

}  // namespace narrowcast::test
