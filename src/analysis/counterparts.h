#pragma once

#include "analysis/trace.h"
#include "formats/encoding.h"

namespace narrowcast::analysis {

/// How a narrowed model computes one of the original's values.
struct Counterpart {
  /// Such as "fp16", "int8" or "int4 weights".
  std::string format = "fused";
  /// The 16-bit float to which it rounds, if any.
  DType half = DType::kNone;
  bool quantizes_input = false;
  /// One of the original's values, and the fixed range that its codes can stand for.
  struct Range {
    ir::ValueId value;
    double low;
    double high;
  };
  std::optional<Range> input_range;
};

/// Pairs the values of a narrowed module, from any tool, with the original's by their names.
Pairing pair_by_name(const ir::Module& original, const ir::Module& written);

/// By the original's value ids. Each covers the nodes between a paired value and those before it.
std::map<ir::ValueId, Counterpart> find_counterparts(const ir::Module& written,
                                                     const Pairing& pairing);

/// The narrowest type in which a module holds weights or computes.
DType narrowest_type(const ir::Module& module);

}  // namespace narrowcast::analysis
