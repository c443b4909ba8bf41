#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "narrowcast/dtype.h"
#include "narrowcast/findings.h"

// The terms in which conversions are asked for and reported.
namespace narrowcast {

enum class Format : uint8_t {
  /// For each node, whichever recipe best serves the Goal within the budget.
  kAuto,
  kFp16,
  kBf16,
  kInt8,
  kFp8,
  kInt4,
  kInt16,
};

struct FormatInfo {
  std::string_view name;
  double default_budget;
};
/// In the order of Format's enumerators.
inline constexpr FormatInfo kFormats[] = {{"auto", 0.01}, {"fp16", 0.01}, {"bf16", 0.03},
                                          {"int8", 0.05}, {"fp8", 0.05},  {"int4", 0.1},
                                          {"int16", 0.01}};

constexpr std::string_view name_of(Format format) {
  return kFormats[static_cast<size_t>(format)].name;
}
constexpr double default_budget(Format format) {
  return kFormats[static_cast<size_t>(format)].default_budget;
}

enum class Goal : uint8_t { kSpeed, kSize };

/// The engine that a file is written for.
enum class TargetId : uint8_t { kNarrowcast, kOnnxRuntime, kOpenVino, kTensorRt, kQnn, kTosa, kC };

struct TargetInfo {
  std::string_view name;
  std::string_view title;
  /// Whether a conversion measures in it, and so needs it among Judging::engines.
  bool is_run;
  /// Whether it computes in integers alone. Its files are then no ONNX.
  bool is_integer = false;
};
/// In the order of TargetId's enumerators.
inline constexpr TargetInfo kTargets[] = {{"narrowcast", "narrowcast", false},
                                          {"onnxruntime", "ONNX Runtime", true},
                                          {"openvino", "OpenVINO", true},
                                          {"tensorrt", "TensorRT", false},
                                          {"qnn", "QNN", false},
                                          {"tosa", "TOSA", false, true},
                                          {"c", "C", false, true}};

constexpr const TargetInfo& info_of(TargetId target) {
  return kTargets[static_cast<size_t>(target)];
}

/// From one of the names in kTargets.
TargetId parse_target(std::string_view name);
/// From one of the names in kFormats.
Format parse_format(std::string_view name);
/// From "speed" or "size".
Goal parse_goal(std::string_view name);

/// From "1%" or "0.01".
double parse_budget(std::string_view text);

/// What a conversion may do.
struct Request {
  Format to = Format::kAuto;
  /// For Format::kAuto.
  Goal goal = Goal::kSpeed;
  /// Leaves all arithmetic wide.
  bool weights_only = false;
  /// Shell patterns. A node stays as it is if its name, first output or operator matches one.
  std::vector<std::string> keep;
  /// Unless it is zero, the search runs on this many of the samples, and the others only calibrate.
  size_t search_samples = 0;
  /// Runs and times a few more plans, so that fewer TradeOffs are estimates. The result is the
  /// same.
  bool measure_trade_offs = false;
  TargetId target = TargetId::kNarrowcast;
  /// For TargetId::kC: the most bytes that its arena may have.
  std::optional<int64_t> memory;
};

/// Errors against the FP64 reference. A budget must hold for each.
struct ModeErrors {
  double strict = 0;
  double fast = 0;
  /// In words: which part of which output sets the largest.
  std::string set_by;
  /// The largest in any other engine that was measured, and that engine's name.
  std::optional<double> engine;
  std::string engine_name;

  double worst() const { return std::max({strict, fast, engine.value_or(0)}); }
};

/// An engine that will not load the file.
struct Refusal {
  TargetId target;
  /// What the file has that it refuses, such as "bf16 arithmetic".
  std::string cause;
};

/// A node whose arithmetic was not narrowed.
struct WideNode {
  /// Its first output in the user's model.
  std::string tensor;
  /// Its name, or else that output's.
  std::string name;
  std::string op;
  std::string reason;
  bool has_narrow_weights = false;
  /// Its share of the model's multiply-adds.
  double share = 0;
};

/// One of the plans that a conversion chose among.
struct TradeOff {
  /// On the fitted samples.
  double error = 0;
  /// The same with its margin, which is about the least budget that would allow it.
  double budget = 0;
  /// How many times as fast as the original it is.
  double speedup = 1;
  /// What was not measured is estimated from the plans on either side that were.
  bool is_error_measured = false;
  bool is_speed_measured = false;
  bool is_chosen = false;
};

/// What a conversion did.
struct Narrowing {
  /// The narrowest that it used, or "unchanged" where Format::kAuto found the original best.
  std::string format = "unchanged";
  /// The share of multiply-adds that have two narrow operands.
  double narrow_share = 0;
  /// The share of weights that are stored narrow.
  double weight_share = 0;
  std::vector<WideNode> wide_nodes;
  std::vector<Repair> repairs;
  /// The nodes whose inputs have fixed ranges, and so clip what is far beyond the samples.
  std::vector<std::string> clipping_nodes;
};

}  // namespace narrowcast
