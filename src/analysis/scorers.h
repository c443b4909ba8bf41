#pragma once

#include "analysis/comparison.h"
#include "analysis/term.h"

namespace narrowcast::analysis {

/// What a metric finds in one output of one sample.
struct Score {
  /// What the budget limits.
  Term loss;
  /// What nodes are ranked by. It is quadratic in small errors, and often the same.
  Term smooth;

  void merge(const Score& other) {
    loss.merge(other.loss);
    smooth.merge(other.smooth);
  }
  auto fields() { return std::tie(loss, smooth); }
};

/// A built-in metric other than the L2 error.
struct Scorer {
  enum class Kind : uint8_t {
    /// The mean of something that is quadratic in small errors.
    kMean,
    /// The root of such a ratio.
    kRoot,
    /// The share of rows that are wrong.
    kShare,
  };

  std::string_view name;
  /// For the summary.
  std::string_view description;
  Kind kind;
  /// Whether it reads only the first output. Otherwise the worst of those that suit it counts.
  bool reads_first_only;
  /// Whether rows are classes, so that most of the loss is where two of them nearly tie.
  bool reads_classes;
  bool (*suits)(const Tensor& reference);
  /// What suits it, in words.
  std::string_view needs;
  Score (*score)(const Tensor& got, const Tensor& reference);
  /// A random gradient whose covariance is half the Hessian of the smooth score's error.
  std::vector<double> (*probe)(const Tensor& reference, Random& random);
};

std::span<const Scorer> scorers();

}  // namespace narrowcast::analysis
