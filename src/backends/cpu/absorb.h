#pragma once

#include "rewrite/rewriter.h"

namespace narrowcast::cpu {

/// Makes `node` part of the epilogue of the FusedProduct that feeds it, if it fits there.
bool absorb_into_product(Rewriter& rw, const Node& node);

}  // namespace narrowcast::cpu
