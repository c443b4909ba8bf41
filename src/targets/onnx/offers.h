#pragma once

#include "search/target.h"
#include "targets/onnx/recipes.h"

namespace narrowcast::targets {

/// The rows of `table` that apply to `node`, and that ONNX can express for it.
std::optional<search::Offer> make_offer(std::span<const RecipeRow> table,
                                        const search::CalibratedModule& model,
                                        const ir::Node& node);

/// fp32 or fp64.
constexpr bool is_wide_float(DType dtype) { return is_float(dtype) && !is_half(dtype); }

/// Whether no finite element of a constant overflows `dtype`.
bool holds(DType dtype, const analysis::Statistics& constant);

}  // namespace narrowcast::targets
