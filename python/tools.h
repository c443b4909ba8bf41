#pragma once

#include <nanobind/nanobind.h>

#include "python_tools.h"

namespace narrowcast {

/// From pairs of a name and a function, as narrowcast._engine.on_tensors makes them.
std::vector<Engine> engines_of(nanobind::handle pairs);

/// What the package's Python modules do for the commands.
cli::PythonTools python_tools();

}  // namespace narrowcast
