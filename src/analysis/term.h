#pragma once

#include <cmath>
#include <tuple>

namespace narrowcast::analysis {

/// An error and what it is divided by, each summed over samples.
struct Term {
  double error = 0;
  double size = 0;

  void merge(const Term& other) {
    error += other.error;
    size += other.size;
  }
  auto fields() { return std::tie(error, size); }

  /// Infinite where it is not a number.
  double ratio() const {
    const double quotient = error == 0 ? 0 : error / size;
    return std::isnan(quotient) ? INFINITY : quotient;
  }
};

}  // namespace narrowcast::analysis
