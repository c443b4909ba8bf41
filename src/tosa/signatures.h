#pragma once

#include "tosa/use.h"

namespace narrowcast::tosa {

/// Fails unless the operands and results have the number, types and ranks that the operator takes.
void check_signature(const Use& use);

/// True of a zero point and of MUL's shift, which change nothing when they are zero.
bool is_offset(Op op, size_t input);

}  // namespace narrowcast::tosa
