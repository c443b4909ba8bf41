#pragma once

#include "search/search_space.h"

namespace narrowcast::search {

/// What a search has left behind.
struct SearchRecord {
  std::vector<Gains> gains;
  /// Empty unless the candidates were ranked.
  Sensitivities sensitivities;
  /// Those that it measured.
  std::vector<Plan> tried;
  /// The widest, if it accepted none.
  Plan chosen;
};

/// Speed against error, over the plans that a search chose among. Errors are estimated from the
/// sensitivities and speeds from the gains, each scaled to agree with the plans that were measured.
class TradeOffCurve {
 public:
  TradeOffCurve() = default;
  /// It runs nothing, unless it is to `measure_more`: the plans for a few budgets around `budget`.
  TradeOffCurve(SearchSpace& space, const SearchRecord& record, double budget, bool measure_more);

  /// From the widest plan to the narrowest, given how fast the chosen one proved to be. Plans far
  /// beyond all that were timed are left out.
  std::vector<TradeOff> points(double chosen_speedup) const;

 private:
  struct Point : TradeOff {
    Plan plan;
    double gain = 0;
    double predicted = 0;
  };

  static void measure(SearchSpace& space, Point& point);
  void estimate_errors();
  void measure_around(SearchSpace& space, double budget);

  std::vector<Point> points_;
  /// The power of the surrogate that errors are taken to grow as.
  double exponent_ = 0;
};

}  // namespace narrowcast::search
