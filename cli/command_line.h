#pragma once

#include <string>
#include <vector>

#include "python_tools.h"

namespace narrowcast::cli {

/// Runs `narrowcast WORDS...`, and returns its exit status. Errors are printed, never thrown.
int run_command_line(std::vector<std::string> words, PythonTools python_tools = {});

}  // namespace narrowcast::cli
