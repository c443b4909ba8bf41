#pragma once

#include "narrowcast/conversion.h"
#include "planner/trials.h"

namespace narrowcast::planner {

/// A model that met its budget on the held-out samples.
struct Narrowed {
  /// Read back from its file, so that what was measured is what gets written.
  ir::Module module;
  int64_t bytes = 0;
  ModeErrors errors;
  double narrow_share = 0;
  std::vector<WideNode> wide_nodes;
};

/// A module's errors on the held-out samples.
ModeErrors measure_held_out(const ir::Module& module, const Trials& trials);

/// Calibrates `original` and narrows as much of it to `dtype` as `budget` allows; nothing if that
/// is none of it. `dtype` is kF16, kBF16 or kI8.
std::optional<Narrowed> narrow(const ir::Module& original, DType dtype, double budget,
                               const Trials& trials, const Progress& progress);

}  // namespace narrowcast::planner
