#pragma once

#include <span>

#include "ir/attributes.h"

namespace narrowcast::ops {

/// The multiply-adds of an Einsum whose operands have these shapes, if it is done in one step.
double einsum_multiply_adds(const ir::Attributes& attributes, std::span<const Shape> shapes);

}  // namespace narrowcast::ops
