#pragma once

#include "search/sample_split.h"

namespace narrowcast::search {

/// Widens `calibration`'s ranges to what `module` makes of inputs four times as large as the
/// samples, which a narrowed model must not overflow on. No fixed margin would do: a square grows
/// 16 times, and what follows a norm not at all.
void allow_for_larger_inputs(const ir::Module& module, const SampleSplit& split,
                             analysis::Calibration& calibration);

}  // namespace narrowcast::search
