#pragma once

#include <optional>

#include "ir/op.h"

namespace narrowcast::tosa {

/// The result that `op`'s table of floating-point behaviour gives for an infinite or zero `x`. It
/// holds whatever the operator's error bound, and for the sign of a zero too.
std::optional<double> special_result(ir::Op op, double x);

}  // namespace narrowcast::tosa
