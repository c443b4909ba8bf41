#pragma once

#include "ops/expansion.h"
#include "rewrite/rewriter.h"

// ONNX has no type of 5, 6 or 7 bits. Such codes are stored as planes of 4, 2 and 1 bits, packed in
// bytes. A table turns each byte into what it adds to a few codes, so the graph is
//   Reshape(Reshape(Gather(table, Cast(plane))) + Reshape(Gather(table, Cast(plane))) + ...)
namespace narrowcast::passes {

/// Adds that graph, whose result is int8 `codes` as fp32. They fit `bits` bits in two's
/// complement, and their number is a multiple of eight.
ops::Term add_code_planes(ops::Builder& builder, const Tensor& codes, int bits,
                          const std::string& name);

/// The int8 codes, if `reshape` ends such a graph.
Tensor read_code_planes(Rewriter& rw, const Node& reshape);

}  // namespace narrowcast::passes
