#pragma once

#include "search/target.h"
#include "targets/onnx/dialect.h"
#include "targets/onnx/recipes.h"

namespace narrowcast::targets {

/// The rows of `table` that apply to `node`, and that ONNX can express for it.
std::optional<search::Offer> make_offer(std::span<const RecipeRow> table, const Dialect& dialect,
                                        const search::CalibratedModule& model,
                                        const ir::Node& node);

/// Whether `dtype` is a float that is not yet `half`.
constexpr bool is_other_float(DType dtype, DType half) { return is_float(dtype) && dtype != half; }

/// Whether no finite element of a constant overflows `dtype`.
bool holds(DType dtype, const analysis::Statistics& constant);

}  // namespace narrowcast::targets
