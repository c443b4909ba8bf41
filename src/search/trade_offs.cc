#include "search/trade_offs.h"

#include <cmath>
#include <set>

namespace narrowcast::search {
namespace {

using Anchors = std::map<double, double>;

// Linear between the anchors, and level beyond them.
double interpolated(const Anchors& anchors, double x) {
  const auto above = anchors.lower_bound(x);
  if (above == anchors.begin()) return above->second;
  const auto below = std::prev(above);
  if (above == anchors.end()) return below->second;
  return std::lerp(below->second, above->second,
                   (x - below->first) / (above->first - below->first));
}

}  // namespace

TradeOffCurve::TradeOffCurve(SearchSpace& space, const SearchRecord& record, double budget,
                             bool measure_more) {
  constexpr int kMostEstimates = 40;
  const bool is_ranked = !record.sensitivities.empty();
  const std::set tried(record.tried.begin(), record.tried.end());
  std::set plans = tried;
  plans.insert({record.chosen, widest_plan(space.groups())});
  if (is_ranked) {
    for (Plan& plan : plans_in_order(record.gains, record.sensitivities, kMostEstimates))
      plans.insert(std::move(plan));
  }
  const double exponent = space.split().loss().exponent();
  for (const Plan& plan : plans) {
    Point& point = points_.emplace_back(Point{.plan = plan, .gain = gain_of(plan, record.gains)});
    point.is_chosen = plan == record.chosen;
    if (is_ranked) point.predicted = predicted_surrogate(plan, record.sensitivities);
    if (tried.contains(plan)) measure(space, point);
  }
  exponent_ = exponent > 0 ? exponent : 0.5;
  std::ranges::stable_sort(points_, {}, &Point::gain);
  estimate_errors();
  if (measure_more) measure_around(space, budget);
}

void TradeOffCurve::measure(SearchSpace& space, Point& point) {
  const Measurement measured = space.measure(point.plan);
  point.error = measured.error;
  point.budget = least_budget(measured, point.predicted, space.split().loss().exponent());
  point.is_error_measured = true;
}

// By a power law between the measured plans on either side.
void TradeOffCurve::estimate_errors() {
  Anchors log_ratios;
  Anchors margins;
  for (const Point& point : points_) {
    const double log_ratio = std::log(point.error / std::pow(point.predicted, exponent_));
    if (!point.is_error_measured || !std::isfinite(log_ratio + point.budget)) continue;
    log_ratios[std::log(point.predicted)] = log_ratio;
    margins[std::log(point.predicted)] = point.budget / point.error;
  }
  for (Point& point : points_) {
    if (point.is_error_measured || point.predicted <= 0) continue;
    point.error = point.budget = std::pow(point.predicted, exponent_);
    if (margins.empty()) continue;
    point.error *= std::exp(interpolated(log_ratios, std::log(point.predicted)));
    point.budget = point.error * interpolated(margins, std::log(point.predicted));
  }
}

void TradeOffCurve::measure_around(SearchSpace& space, double budget) {
  const auto original = compile_for_timing(space.target(), space.source());
  for (const double other :
       {HUGE_VAL, budget + 0.01, budget / 2, 2 * budget, budget / 4, 4 * budget}) {
    const auto point = std::find_if(points_.rbegin(), points_.rend(),
                                    [&](const Point& each) { return each.budget <= other; });
    if (point == points_.rend() || point->gain == 0 || point->is_chosen || point->is_speed_measured)
      continue;
    measure(space, *point);
    estimate_errors();
    if (!std::isfinite(point->error)) continue;  // Its runs may fail.
    const auto [before, after] = space.split().time_both(
        *original, *compile_for_timing(space.target(), space.make(point->plan)));
    point->speedup = before / after;
    point->is_speed_measured = true;
  }
}

std::vector<TradeOff> TradeOffCurve::points(double chosen_speedup) const {
  constexpr double kFarthest = 2;
  std::vector<Point> points = points_;
  Anchors saved_per_gain;
  for (Point& point : points) {
    if (point.is_chosen) point.speedup = chosen_speedup;
    point.is_speed_measured |= point.is_chosen || point.gain == 0;
    if (point.is_speed_measured && point.gain > 0)
      saved_per_gain[point.gain] = (1 - (1 / point.speedup)) / point.gain;
  }
  std::vector<TradeOff> curve;
  for (Point& point : points) {
    if (!point.is_speed_measured) {
      if (saved_per_gain.empty() || point.gain > kFarthest * saved_per_gain.rbegin()->first)
        continue;
      const double saved = point.gain * interpolated(saved_per_gain, point.gain);
      if (saved >= 1) continue;
      point.speedup = 1 / (1 - saved);
    }
    curve.push_back(static_cast<const TradeOff&>(point));
  }
  return curve;
}

}  // namespace narrowcast::search
