#pragma once

#include "narrowcast/model.h"

namespace narrowcast::fuzz {

/// Runs `model` once, in the mode and on the inputs that `seed` chooses.
void run_model(const Model& model, size_t seed);

}  // namespace narrowcast::fuzz
