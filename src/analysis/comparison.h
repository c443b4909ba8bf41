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

  std::vector<double> got;
  /// NaN for each element that is not measured.
  std::vector<double> reference;
  /// What makes the error infinite, if anything does.
  std::string_view fault;
};

/// The length of a tensor's rows, which lie along its last axis that is longer than one.
int64_t row_length(const Shape& shape);

/// Each element is 1 or -1.
std::vector<double> random_signs(int64_t count, Random& random);

}  // namespace narrowcast::analysis
