#pragma once

#include "backends/cpu/product_plan.h"
#include "backends/cpu/weights.h"

namespace narrowcast::cpu {

/// For a MatMul or a Conv with these `weights`. Absent if the product kernel cannot run it.
std::optional<ProductPlan> plan_product(const Rewriter& rw, const Node& node,
                                        const std::optional<Weights>& weights);

/// Emits the FusedProduct that takes the place of `node`.
void emit_product(Rewriter& rw, const Node& node, ValueIds inputs, ProductPlan plan);

}  // namespace narrowcast::cpu
