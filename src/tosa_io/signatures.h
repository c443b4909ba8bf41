#pragma once

#include "tosa_io/use.h"

namespace narrowcast::tosa_io {

/// The fields of the operator's table of attributes, in order. Each starts with its kind: "i:" an
/// integer, "b:" a flag, "v:" a vector of integers, or "s:" bytes.
Names attribute_fields(Op op);

/// Fails unless the operands and results have the number, types and ranks that the operator takes.
void check_signature(const Use& use);

/// True of a zero point and of MUL's shift, which change nothing when they are zero.
bool is_offset(Op op, size_t input);

}  // namespace narrowcast::tosa_io
