#pragma once

#include <string_view>

#include "ir/module.h"
#include "narrowcast/tosa_level.h"

namespace narrowcast::tosa_io {

/// True if `bytes` start as a TOSA file does.
bool is_tosa(std::string_view bytes);

/// Reads a TOSA file, and keeps no reference to it. A damaged file and a graph in error are an
/// Error. A graph with no error that exceeds `level` is Unpredictable.
ir::Module parse(std::string_view bytes, TosaLevel level = TosaLevel::kNone);

}  // namespace narrowcast::tosa_io
