#pragma once

#include "harness/driver.h"

// benchdnn's command lines and batch files.
namespace narrowcast::harness {

struct Problem {
  Recipe recipe;
  /// The driver, the options that are not the defaults, and the descriptor.
  std::string arguments;
  std::string name;
  /// Whether to check the problem, and whether to time it. With neither, it is only listed.
  bool checked = true;
  bool timed = false;
  double seconds = 0;
};

/// The words of a batch file, without its comments.
std::vector<std::string> words_of(std::string_view text);

/// One problem for each descriptor in `arguments` and each combination of the options before it.
/// With no descriptor, the self-test of the driver named, or of all drivers.
std::vector<Problem> read_problems(std::span<const std::string> arguments);

}  // namespace narrowcast::harness
