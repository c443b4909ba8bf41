#include "search/search.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace narrowcast::search {
namespace {

// Widening one site from one rung to a later one.
struct Step {
  size_t site;
  size_t from;
  size_t to;
  double relief;  // In squared error.
  double cost;    // In worth.
};

class Search {
 public:
  Search(const std::vector<Ladder>& ladders, double budget, const Judges& judges)
      : ladders_(ladders), budget_(budget), judges_(judges) {
    for (const Ladder& ladder : ladders) wide_.push_back(ladder.size());
  }

  std::optional<Plan> run() {
    Plan plan(ladders_.size(), 0);
    if (plan == wide_) return std::nullopt;
    // Where a few samples hold the error, a run that fits may have been a lucky one.
    constexpr double kSteadyMargin = 1.5;
    const Measurement narrowest = judges_.measure(plan);
    const bool is_steady = narrowest.upper_bound <= kSteadyMargin * narrowest.error ||
                           4 * narrowest.upper_bound <= budget_;
    const bool narrowest_fits = is_steady && narrowest.upper_bound <= budget_;
    if (narrowest_fits && judges_.accepts(plan)) return plan;
    harm_ = judges_.rank();
    for (std::vector<double>& harms : harm_) harms.push_back(0);  // Staying wide does none.
    order_steps();
    if (narrowest_fits) {
      widen_further(plan);
    } else {
      plan = fit();
    }
    for (; plan != wide_; widen_further(plan)) {
      if (judges_.accepts(plan)) return plan;
    }
    return std::nullopt;
  }

 private:
  Step step_between(size_t site, size_t from, size_t to) const {
    const double cost = ladders_[site][from] - (to < wide_[site] ? ladders_[site][to] : 0);
    return {site, from, to, harm_[site][from] - harm_[site][to], std::max(cost, 1e-12)};
  }

  static bool is_better(const Step& a, const Step& b) {
    return a.relief / a.cost > b.relief / b.cost;
  }

  // Each site's steps follow its convex hull, so that sorting keeps them in order.
  void order_steps() {
    for (size_t site = 0; site < wide_.size(); ++site) {
      for (size_t from = 0; from < wide_[site]; from = steps_.back().to) {
        Step best = step_between(site, from, from + 1);
        for (size_t to = from + 2; to <= wide_[site]; ++to) {
          if (const Step step = step_between(site, from, to); is_better(step, best)) best = step;
        }
        steps_.push_back(best);
      }
    }
    std::ranges::stable_sort(steps_, is_better);
  }

  Plan after_steps(size_t count) const {
    Plan plan(wide_.size(), 0);
    for (const Step& step : std::span(steps_).first(count)) {
      plan[step.site] = std::max(plan[step.site], step.to);
    }
    return plan;
  }

  double predicted_harm(const Plan& plan) const {
    double total = 0;
    for (size_t site = 0; site < plan.size(); ++site) total += harm_[site][plan[site]];
    return total;
  }

  // One run of a plan is one draw of its rounding errors, and a search that tries many finds a
  // lucky one. The sum of the sites' harms averages many draws, so it must fit too.
  bool fits(const Plan& plan) const {
    const double predicted = judges_.budget_is_l2 ? std::sqrt(predicted_harm(plan)) : 0;
    if (predicted > budget_) return false;
    const Measurement measured = judges_.measure(plan);
    return measured.upper_bound <= budget_ &&
           predicted * measured.upper_bound <= budget_ * measured.error;
  }

  // Such a step is taken even if the budget could do without it.
  bool is_bargain(const Step& step) const {
    constexpr double kBudgetsPerWorth = 20;
    return judges_.budget_is_l2 && step.relief > kBudgetsPerWorth * budget_ * budget_ * step.cost;
  }

  Plan fit() const {
    const size_t bargains =
        std::ranges::count_if(steps_, [this](const Step& step) { return is_bargain(step); });
    if (Plan plan = after_steps(bargains); bargains == steps_.size() || fits(plan)) return plan;
    size_t too_few = bargains;
    size_t enough = steps_.size();
    while (enough - too_few > 1) {
      const size_t middle = (too_few + enough) / 2;
      (fits(after_steps(middle)) ? enough : too_few) = middle;
    }
    Plan plan = after_steps(enough);
    take_back(plan, std::span(steps_).first(enough).subspan(bargains),
              predicted_harm(after_steps(too_few)));
    return plan;
  }

  // The last step taken may have made earlier ones needless. Tries undoing the dearest.
  void take_back(Plan& plan, std::span<const Step> taken, double too_much_harm) const {
    int tries = 8;
    std::vector<Step> dearest(taken.begin(), taken.end());
    std::ranges::stable_sort(dearest, std::greater{}, &Step::cost);
    for (const Step& step : dearest) {
      if (plan[step.site] != step.to) continue;
      Plan trial = plan;
      trial[step.site] = step.from;
      if (predicted_harm(trial) >= too_much_harm) continue;
      if (fits(trial)) plan = trial;
      if (--tries == 0) return;
    }
  }

  // Takes the best steps that are left, until they should have removed a third of the harm.
  void widen_further(Plan& plan) const {
    const double goal = predicted_harm(plan) * 2 / 3;
    for (const Step& step : steps_) {
      plan[step.site] = std::max(plan[step.site], step.to);
      if (predicted_harm(plan) < goal) return;
    }
  }

  const std::vector<Ladder>& ladders_;
  double budget_;
  const Judges& judges_;
  Plan wide_;
  Harms harm_;
  std::vector<Step> steps_;
};

}  // namespace

std::optional<Plan> search(const std::vector<Ladder>& ladders, double budget,
                           const Judges& judges) {
  return Search(ladders, budget, judges).run();
}

}  // namespace narrowcast::search
