#include "search/search.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace narrowcast::search {
namespace {

// Widening one group from one candidate to a later one.
struct Step {
  size_t group;
  size_t from;
  size_t to;
  double relief;  // In the surrogate.
  double cost;    // In gain.
};

class Search {
 public:
  Search(const std::vector<Gains>& gains, double budget, const Judges& judges)
      : gains_(gains), budget_(budget), judges_(judges) {
    for (const Gains& group : gains) wide_.push_back(group.size());
  }

  std::optional<Plan> run() {
    Plan plan(gains_.size(), 0);
    if (plan == wide_) return last_resort();
    // Where a few samples hold the error, a run that fits may have been a lucky one.
    constexpr double kSteadyMargin = 1.5;
    const Measurement narrowest = judges_.measure(plan);
    const bool is_steady = narrowest.upper_bound <= kSteadyMargin * narrowest.error ||
                           4 * narrowest.upper_bound <= budget_;
    const bool narrowest_fits = is_steady && narrowest.upper_bound <= budget_;
    if (narrowest_fits && judges_.accepts(plan)) return plan;
    allowed_ = surrogate_within(budget_, narrowest, judges_.exponent);
    sensitivity_ = judges_.rank();
    for (std::vector<double>& group : sensitivity_) group.push_back(0);  // For the fallback.
    order_steps();
    if (narrowest_fits) {
      widen_further(plan);
    } else {
      plan = fit();
    }
    for (; plan != wide_; widen_further(plan)) {
      if (judges_.accepts(plan)) return plan;
    }
    return last_resort();
  }

 private:
  std::optional<Plan> last_resort() const {
    return judges_.widest_counts && judges_.accepts(wide_) ? std::optional(wide_) : std::nullopt;
  }

  Step step_between(size_t group, size_t from, size_t to) const {
    const double cost = gains_[group][from] - (to < wide_[group] ? gains_[group][to] : 0);
    return {group, from, to, sensitivity_[group][from] - sensitivity_[group][to],
            std::max(cost, 1e-12)};
  }

  static bool is_better(const Step& a, const Step& b) {
    return a.relief / a.cost > b.relief / b.cost;
  }

  // Each group's steps follow its convex hull, so that sorting keeps them in order.
  void order_steps() {
    for (size_t group = 0; group < wide_.size(); ++group) {
      for (size_t from = 0; from < wide_[group]; from = steps_.back().to) {
        Step best = step_between(group, from, from + 1);
        for (size_t to = from + 2; to <= wide_[group]; ++to) {
          if (const Step step = step_between(group, from, to); is_better(step, best)) best = step;
        }
        steps_.push_back(best);
      }
    }
    std::ranges::stable_sort(steps_, is_better);
  }

  Plan after_steps(size_t count) const {
    Plan plan(wide_.size(), 0);
    for (const Step& step : std::span(steps_).first(count)) {
      plan[step.group] = std::max(plan[step.group], step.to);
    }
    return plan;
  }

  double predicted_surrogate(const Plan& plan) const {
    double total = 0;
    for (size_t group = 0; group < plan.size(); ++group) total += sensitivity_[group][plan[group]];
    return total;
  }

  // One run of a plan is one draw of its rounding errors, and a search that tries many finds a
  // lucky one. The sum of the groups' sensitivities averages many draws, so it must fit too.
  bool fits(const Plan& plan) const {
    const Measurement measured = judges_.measure(plan);
    const double luck = measured.surrogate > 0 ? predicted_surrogate(plan) / measured.surrogate : 1;
    return measured.upper_bound * std::pow(std::max(luck, 1.0), judges_.exponent) <= budget_;
  }

  // Such a step is taken even if the budget could do without it.
  bool is_bargain(const Step& step) const {
    constexpr double kBudgetsPerGain = 20;
    return judges_.exponent > 0 && step.relief > kBudgetsPerGain * allowed_ * step.cost;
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
              predicted_surrogate(after_steps(too_few)));
    return plan;
  }

  // The last step taken may have made earlier ones needless. Tries undoing the costliest.
  void take_back(Plan& plan, std::span<const Step> taken, double too_much) const {
    int tries = 8;
    std::vector<Step> costliest(taken.begin(), taken.end());
    std::ranges::stable_sort(costliest, std::greater{}, &Step::cost);
    double predicted = predicted_surrogate(plan);
    for (const Step& step : costliest) {
      if (plan[step.group] != step.to || predicted + step.relief >= too_much) continue;
      Plan trial = plan;
      trial[step.group] = step.from;
      if (fits(trial)) plan = trial;
      predicted = predicted_surrogate(plan);
      if (--tries == 0) return;
    }
  }

  // Takes the best steps that are left, until they should have removed a third of the surrogate.
  void widen_further(Plan& plan) const {
    double to_remove = predicted_surrogate(plan) / 3;
    for (const Step& step : steps_) {
      if (plan[step.group] >= step.to) continue;
      to_remove -= step_between(step.group, plan[step.group], step.to).relief;
      plan[step.group] = step.to;
      if (to_remove < 0) return;
    }
  }

  const std::vector<Gains>& gains_;
  double budget_;
  const Judges& judges_;
  double allowed_ = 0;
  Plan wide_;
  Sensitivities sensitivity_;
  std::vector<Step> steps_;
};

}  // namespace

double surrogate_within(double budget, const Measurement& measured, double exponent) {
  const double power = exponent > 0 ? 1 / exponent : 2;
  const double scaled = measured.surrogate * std::pow(budget / measured.error, power);
  return std::isfinite(scaled) && scaled > 0 ? scaled : std::pow(budget, power);
}

std::optional<Plan> search(const std::vector<Gains>& gains, double budget, const Judges& judges) {
  return Search(gains, budget, judges).run();
}

}  // namespace narrowcast::search
