#pragma once

#include <cmath>
#include <random>
#include <span>
#include <string_view>
#include <vector>

#include "narrowcast/tensor.h"

namespace narrowcast::analysis {

using Outputs = std::span<const Tensor>;
using Random = std::mt19937_64;

/// The elements of a float result and of its reference, side by side.
struct Comparison {
  Comparison(const Tensor& got_tensor, const Tensor& reference_tensor);

  /// False for an element that is masked or not finite. Such a one only has to stay so.
  bool is_measured(int64_t index) const { return !std::isnan(reference[index]); }

  /// Whether it is one of many ordinary values beside a few huge ones that are no known mask.
  bool is_beside_extremes(int64_t index) const {
    return std::abs(reference[index]) < extremes_from;
  }

  std::vector<double> got;
  /// NaN for each element that is not measured.
  std::vector<double> reference;
  /// What makes the error infinite, if anything does.
  std::string_view fault;
  /// Zero if there are no such huge values.
  double extremes_from = 0;
};

/// The length of a tensor's rows, which lie along its last axis that is longer than one. The
/// first of several axes is a batch, and never that.
int64_t row_length(const Shape& shape);

/// Each element is 1 or -1.
std::vector<double> random_signs(int64_t count, Random& random);

}  // namespace narrowcast::analysis
