#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// What measuring finds out about an output or a node, and what is done about it.
namespace narrowcast {

/// One output against the reference, beyond its overall error.
struct OutputDetails {
  double max_absolute_error = 0;
  double cosine = 1;
  size_t worst_sample = 0;
  double worst_sample_error = 0;
  /// A dead slice can hide in a small total. Absent for an output that has no channels.
  std::optional<int64_t> worst_channel;
  double worst_channel_error = 0;
  /// The share of rows whose largest element is the reference's. Absent unless rows are scores.
  std::optional<double> top1_agreement;
};

enum class Cause : uint8_t {
  kOverflow,
  kUnderflow,
  kCancellation,
  kIntegerPrecision,
  kOutliers,
  kMixedRanges,
  kClipping,
  kRounding,
};

/// As in JSON, such as "integer_precision".
constexpr std::string_view name_of(Cause cause) {
  constexpr std::string_view kNames[] = {"overflow",          "underflow", "cancellation",
                                         "integer_precision", "outliers",  "mixed_ranges",
                                         "clipping",          "rounding"};
  return kNames[static_cast<size_t>(cause)];
}

/// One of the user's nodes in a narrowed model.
struct NodeFinding {
  /// The node's first output in the user's model. Its name may be empty.
  std::string tensor;
  std::string name;
  std::string op;
  /// The module of the user's program, such as "encoder.layer.3.attention". It may be empty.
  std::string module;
  /// What it computes in: "fp32", "fp64", "fp16", "bf16", "int8" or "fp8"; "fp16 weights",
  /// "int4 weights" and the like where only those are narrow; "fused" where the narrowed model has
  /// no such tensor.
  std::string format;
  /// Why a conversion left it wide, if one did.
  std::string reason;

  /// The largest magnitude of its result in the reference, and the smallest other than zero.
  /// Both are zero if no sample reaches it.
  double largest = 0;
  double smallest = 0;
  /// The error of its result in the narrowed model, with all that comes from upstream. It may be
  /// infinite, and is absent where the narrowed model has no such tensor.
  std::optional<double> error;

  /// Its share of the output's squared error. The shares of all nodes add up to one.
  double share = 0;
  Cause cause = Cause::kRounding;
  /// The cause in plain words, with the numbers.
  std::string detail;

  /// In fast mode, in the original and in the narrowed model. Fused nodes count towards one of
  /// them.
  double seconds_before = 0;
  double seconds_after = 0;
};

/// A user's node, with those that were fused into it.
struct NodeTime {
  std::string origin;
  double seconds = 0;
  /// What its multiply-adds would take at this machine's peak. Winograd's method makes fewer.
  double compute_seconds = 0;
  /// What its weights, operands and results would take at this machine's speed of reading.
  double memory_seconds = 0;
  /// Some of it has no tuned kernel, and ran on the reference's. Views do not count.
  bool on_reference_kernel = false;

  double least_seconds() const { return std::max(compute_seconds, memory_seconds); }
  std::string_view limit() const { return compute_seconds > memory_seconds ? "compute" : "memory"; }
  double share_of_limit() const { return seconds > 0 ? least_seconds() / seconds : 0; }
};

/// A change that keeps a model's meaning and makes it fit a format better.
struct Repair {
  /// The first output of the user's node at which it was made.
  std::string tensor;
  /// Such as "divides before squaring".
  std::string description;
};

}  // namespace narrowcast
