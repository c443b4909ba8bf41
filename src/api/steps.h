#pragma once

#include <span>

#include "narrowcast/progress.h"

namespace narrowcast {

/// A part of a long job.
struct Step {
  /// The stage that begins it.
  std::string_view first_stage;
  /// Its usual share of the job's time.
  double share;
  /// How many times it usually goes through a stage from start to end.
  double rounds = 1;
  /// If not empty, the stage begins it only after this one has been seen.
  std::string_view after;
};

inline constexpr Step kConversionSteps[] = {{"computing the FP64 reference", 0.2},
                                            {"trying plans", 0.05},
                                            {"preparing repairs", 0.35, 4},
                                            {"trying plans", 0.25, 6, "preparing repairs"},
                                            {"checking held-out samples", 0.12, 3, "trying plans"},
                                            {"timing", 0.03}};

inline constexpr Step kLanguageSteps[] = {{"computing the FP64 reference", 0.08},
                                          {"weighing each tensor's harm", 0.3},
                                          {"calibrating", 0.07},
                                          {"rounding the weights", 0.3},
                                          {"trying widths", 0.2, 6},
                                          {"checking the file", 0.05}};

/// Tells `progress` of each stage as "step 2 of 6, trying plans", with an estimate of how much of
/// the whole job is done. Steps may be skipped, and the estimate never goes back.
Progress in_steps(Progress progress, std::span<const Step> steps);

}  // namespace narrowcast
