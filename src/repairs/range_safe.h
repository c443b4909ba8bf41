#pragma once

#include <vector>

#include "analysis/calibration.h"
#include "narrowcast/findings.h"

// Rewrites that keep a model's meaning and bring its values within a narrow float's range.
namespace narrowcast::repairs {

/// Rewrites the parts of `module` (float32 or float64 graphs, about to be narrowed to `narrow`,
/// kF16 or kBF16) whose values, as `calibration` saw them, would not fit, into forms that mean the
/// same and do fit. Returns what it did.
std::vector<Repair> make_range_safe(ir::Module& module, DType narrow,
                                    const analysis::Calibration& calibration);

/// On a module that is already fp16: pow(x,2)/n and x*x/n with constant n become (x/n)*x. fp32,
/// bf16, integers and x*y/n stay as they are.
std::vector<Repair> divide_before_squaring(ir::Module& module);

}  // namespace narrowcast::repairs
