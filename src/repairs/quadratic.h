#pragma once

#include "repairs/patterns.h"

namespace narrowcast::repairs {

/// Sums, means and maxima of squares and constants, such as a variance plus an epsilon. Scaling
/// what is squared by s, and the constants by s^2, scales every value on the way by s^2.
class Quadratic {
 public:
  /// The one that ends at `node`, which may be null.
  static std::optional<Quadratic> match(const Rewriter& rw, const Ranges& ranges, const Node* node);

  /// The largest value from the squares on.
  double peak() const { return peak_; }
  /// The smallest constant term other than zero; zero if there is none.
  double epsilon() const { return epsilon_; }
  /// True if it overflows or loses its epsilon, although what it squares fits.
  bool is_hazard(const Ranges& ranges) const;

  /// Adds nodes that compute its value times `scale`^2.
  Term rescaled(Rewriter& rw, double scale) const;

 private:
  explicit Quadratic(const Node& last) : last_(&last) {}
  bool survey(const Rewriter& rw, const Ranges& ranges, const Node* node, int depth);

  const Node* last_;
  double peak_ = 0;
  double epsilon_ = 0;
  ValueIds bases_;
};

}  // namespace narrowcast::repairs
