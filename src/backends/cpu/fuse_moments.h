#pragma once

#include "kernels/moments.h"
#include "rewrite/rewriter.h"

// Norms over an image's pixels: a FusedMoments, and then elementwise work.
namespace narrowcast::cpu {

/// `x` less its mean, over its deviation. `type` is that of the moments.
ValueId normalized(Rewriter& rw, ValueId x, kernels::Moments plan, double epsilon,
                   const ir::Type& type);

/// If `node` multiplies or shifts such a value by channel, does that to its small factors instead.
bool merge_gain_or_shift(Rewriter& rw, const Node& node, ValueId normal, ValueId operand);

}  // namespace narrowcast::cpu
