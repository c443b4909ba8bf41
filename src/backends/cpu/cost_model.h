#pragma once

#include "runtime/cost_model.h"

namespace narrowcast::cpu {

/// Fast mode's runtime::CostModel, for the instruction set in use. `scripts/benchmark formats`
/// checks the choices that follow from it against measured times.
double cycles_of(const runtime::Job& job);

}  // namespace narrowcast::cpu
