#pragma once

#include <algorithm>
#include <string>
#include <string_view>

// The terms in which conversions are asked for and reported.
namespace narrowcast {

enum class Format : uint8_t {
  /// Whichever of fp32, fp16 and int8 best serves the Goal within the budget.
  kAuto,
  kFp16,
  kBf16,
  kInt8,
};

enum class Goal : uint8_t { kSpeed, kSize };

/// From "auto", "fp16", "bf16" or "int8".
Format parse_format(std::string_view name);
/// From "speed" or "size".
Goal parse_goal(std::string_view name);

/// From "1%" or "0.01".
double parse_budget(std::string_view text);
double default_budget(Format format);

/// Errors against the FP64 reference. A budget must hold in both modes.
struct ModeErrors {
  double strict = 0;
  double fast = 0;

  double worst() const { return std::max(strict, fast); }
};

/// A node whose arithmetic was not narrowed.
struct WideNode {
  /// Its name in the user's model, or its first output's.
  std::string name;
  std::string op;
  std::string reason;
  bool has_narrow_weights = false;
  /// Its share of the model's multiply-adds.
  double share = 0;
};

}  // namespace narrowcast
