#pragma once

#include "ir/module.h"

namespace narrowcast::ops {

/// MatMul's result, by NumPy's rules. Fails if the operands do not fit.
Shape matmul_shape(const Shape& a, const Shape& b);

/// Fails if Conv's operands differ in rank or in channels.
void check_conv(const ir::Attributes& attributes, const Shape& x, const Shape& weights);

/// Conv's result. Fails if the operands do not fit.
Shape conv_shape(const ir::Attributes& attributes, const Shape& x, const Shape& weights);

/// Whether a Conv has several channels, and one filter of its own for each.
bool is_depthwise(const ir::Attributes& attributes, const Shape& weights);

/// Whether a Conv whose kernel is one position has explicit padding, which alone can enlarge it.
bool has_padding(const ir::Node& conv);

}  // namespace narrowcast::ops
