#pragma once

#include "narrowcast/engine.h"
#include "runtime/program.h"

namespace narrowcast {

/// Fails if the engine refuses the module.
std::unique_ptr<runtime::Program> load_in(const Engine& engine, ir::Module module);

}  // namespace narrowcast
