#pragma once

#include <span>
#include <vector>

namespace narrowcast::language {

/// Widths for all matrices, from the narrowest to the widest. Each rung gives one matrix one more
/// bit: that in which a byte removes the most harm.
class Ladder {
 public:
  /// By matrix: its harm at the fewest bits, and its number of weights.
  Ladder(std::span<const double> harms, std::span<const int64_t> sizes);

  size_t top() const { return widened_.size(); }
  std::vector<int> widths(size_t rung) const;
  double harm(size_t rung) const { return harms_[rung]; }
  /// The lowest that has no more than `harm`, or else the top.
  size_t rung_for(double harm) const;

 private:
  size_t matrices_;
  std::vector<size_t> widened_;
  std::vector<double> harms_;
};

}  // namespace narrowcast::language
