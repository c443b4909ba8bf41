#pragma once

#include "narrowcast/samples.h"
#include "runtime/program.h"

namespace narrowcast {

/// What the samples' Feeding carries from a model's `outputs` to its next inputs.
runtime::Links links_of(const Samples& samples, const std::vector<Port>& outputs);

}  // namespace narrowcast
