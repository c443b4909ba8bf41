#pragma once

#include <map>
#include <string_view>

#include "ir/module.h"
#include "narrowcast/tosa_level.h"

namespace narrowcast::tosa {

/// True if `bytes` start as a TOSA file does.
bool is_tosa(std::string_view bytes);

/// Reads a TOSA file, and keeps no reference to it. A damaged file and a graph in error are an
/// Error. A graph with no error that exceeds `level` is Unpredictable.
ir::Module parse(std::string_view bytes, TosaLevel level = TosaLevel::kNone);

/// From the counts of an imported module's operators, by name, to those of its file.
std::map<std::string, int64_t> as_written(std::map<std::string, int64_t> counts);

}  // namespace narrowcast::tosa
