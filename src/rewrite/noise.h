#pragma once

#include "ir/module.h"

namespace narrowcast {

/// Gives each random node without a seed a stream of its own, from its result's name, which a
/// converted model keeps.
void assign_noise_streams(ir::Module& module);

/// Gives each random node the iteration numbers of the loops around it, so that every iteration
/// draws other noise. For a module that has been expanded and will not be written to a file.
void vary_noise_in_loops(ir::Module& module);

}  // namespace narrowcast
