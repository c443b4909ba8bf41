#pragma once

#include "runtime/kernel.h"

namespace narrowcast::reference {

/// The adjoint of operand `index` of a call that has run, given that of its result. It has the
/// operand's shape or one to which the operand broadcasts, and is then still to be summed.
/// Absent where the operator is flat or has no rule; operators that only move data have none.
Tensor operand_adjoint(const runtime::Call& call, size_t index, const Tensor& adjoint);

}  // namespace narrowcast::reference
