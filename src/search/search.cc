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

// A group's entry for a candidate. The fallback has neither gain nor sensitivity.
double entry_of(const std::vector<double>& group, size_t candidate) {
  return candidate < group.size() ? group[candidate] : 0;
}

double sum_over(const Plan& plan, const std::vector<std::vector<double>>& entries) {
  double total = 0;
  for (size_t group = 0; group < plan.size(); ++group)
    total += entry_of(entries[group], plan[group]);
  return total;
}

bool is_better(const Step& a, const Step& b) { return a.relief / a.cost > b.relief / b.cost; }

// Each group's steps follow its convex hull, so that sorting keeps them in order.
std::vector<Step> ordered_steps(const std::vector<Gains>& gains,
                                const Sensitivities& sensitivities) {
  std::vector<Step> steps;
  for (size_t group = 0; group < gains.size(); ++group) {
    const auto between = [&](size_t from, size_t to) -> Step {
      return {group, from, to, sensitivities[group][from] - entry_of(sensitivities[group], to),
              std::max(gains[group][from] - entry_of(gains[group], to), 1e-12)};
    };
    for (size_t from = 0; from < gains[group].size(); from = steps.back().to) {
      Step best = between(from, from + 1);
      for (size_t to = from + 2; to <= gains[group].size(); ++to) {
        if (const Step step = between(from, to); is_better(step, best)) best = step;
      }
      steps.push_back(best);
    }
  }
  std::ranges::stable_sort(steps, is_better);
  return steps;
}

void take(const Step& step, Plan& plan) { plan[step.group] = std::max(plan[step.group], step.to); }

class Search {
 public:
  Search(const std::vector<Gains>& gains, double budget, const Judges& judges)
      : gains_(gains),
        budget_(budget),
        judges_(judges),
        negligible_gain_(judges.tolerance * gain_of(Plan(gains.size()), gains)) {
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
    steps_ = ordered_steps(gains_, sensitivity_);
    if (narrowest_fits) {
      widen_further(plan);
    } else {
      plan = fit();
      if (2 * narrowest.bound_of_jumps > budget_) try_causes_of_jumps_first(plan);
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

  Plan after_steps(size_t count) const {
    Plan plan(wide_.size(), 0);
    for (const Step& step : std::span(steps_).first(count)) take(step, plan);
    return plan;
  }

  double predicted(const Plan& plan) const { return predicted_surrogate(plan, sensitivity_); }

  double needs(const Plan& plan) const {
    return least_budget(judges_.measure(plan), predicted(plan), judges_.exponent);
  }

  bool fits(const Plan& plan) const { return needs(plan) <= budget_; }

  // The largest prediction that should fit, to judge by one plan. Nothing if that tells nothing.
  std::optional<double> room_shown_by(const Plan& plan) const {
    if (judges_.exponent <= 0) return std::nullopt;
    const double room = predicted(plan) * std::pow(budget_ / needs(plan), 1 / judges_.exponent);
    return std::isfinite(room) && room > 0 ? std::optional(room) : std::nullopt;
  }

  // A plan that is predicted to miss the budget must promise more.
  bool is_worth_trying(double gain, bool should_fit) const {
    constexpr double kOddsAgainst = 4;
    return gain >= negligible_gain_ * (should_fit ? 1 : kOddsAgainst);
  }

  // Such a step is taken even if the budget could do without it.
  bool is_bargain(const Step& step) const {
    constexpr double kBudgetsPerGain = 20;
    return judges_.exponent > 0 && step.relief > kBudgetsPerGain * allowed_ * step.cost;
  }

  // The count of steps to try next, from `fewest` up to but not including `enough`. It is the first
  // that leaves no more than `room`, or else the last that would gain enough to be worth a try.
  std::optional<size_t> next_count(size_t fewest, size_t enough, std::optional<double> room) const {
    double gain = 0;
    double surrogate = predicted(after_steps(enough));
    std::optional<size_t> next;
    for (size_t count = enough; count-- > fewest;) {
      gain += steps_[count].cost;
      surrogate += steps_[count].relief;
      const bool should_fit = !room || surrogate <= *room;
      if (!should_fit && next) break;
      // Any plan at all is better than none.
      if (enough == steps_.size() || is_worth_trying(gain, should_fit)) next = count;
    }
    return next && !room ? (fewest + enough - 1) / 2 : next;
  }

  // Each plan that is measured corrects the prediction of how many steps are enough. Where that
  // does not soon end, every other try halves the range.
  Plan fit() const {
    constexpr int kTrustedTries = 4;
    const size_t bargains =
        std::ranges::find_if(steps_, [this](const Step& step) { return !is_bargain(step); }) -
        steps_.begin();
    size_t fewest = bargains;
    size_t enough = steps_.size();
    std::optional<double> room = room_shown_by(after_steps(0));
    for (int tries = 1; const auto count = next_count(fewest, enough, room); ++tries) {
      const Plan plan = after_steps(*count);
      if (fits(plan)) {
        enough = *count;
      } else {
        fewest = *count + 1;
      }
      room = tries < kTrustedTries || tries % 2 == 1 ? room_shown_by(plan) : std::nullopt;
    }
    Plan plan = after_steps(enough);
    if (enough > bargains) {
      take_back(plan, std::span(steps_).first(enough).subspan(bargains),
                predicted(after_steps(std::max(fewest, bargains + 1) - 1)));
    }
    return plan;
  }

  // A router has no gradient, and so would be widened last, when nothing else is left narrow.
  void try_causes_of_jumps_first(Plan& plan) {
    const auto causes_jumps = [this](const Step& step) { return judges_.causes_jumps[step.group]; };
    if (judges_.causes_jumps.empty() || std::ranges::is_partitioned(steps_, causes_jumps)) return;
    const std::vector<Step> by_relief = steps_;
    std::ranges::stable_partition(steps_, causes_jumps);
    if (const Plan other = fit(); gain_of(other, gains_) > gain_of(plan, gains_)) {
      plan = other;
    } else {
      steps_ = by_relief;
    }
  }

  // The last step taken may have made earlier ones needless. Tries undoing the costliest.
  void take_back(Plan& plan, std::span<const Step> taken, double too_much) const {
    int tries = 8;
    std::vector<Step> costliest(taken.begin(), taken.end());
    std::ranges::stable_sort(costliest, std::greater{}, &Step::cost);
    double surrogate = predicted(plan);
    std::optional<double> room = plan == wide_ ? std::nullopt : room_shown_by(plan);
    for (const Step& step : costliest) {
      if (plan[step.group] != step.to || surrogate + step.relief >= too_much ||
          !is_worth_trying(step.cost, !room || surrogate + step.relief <= *room)) {
        continue;
      }
      Plan trial = plan;
      trial[step.group] = step.from;
      if (fits(trial)) plan = trial;
      surrogate = predicted(plan);
      room = room_shown_by(trial);
      if (--tries == 0) return;
    }
  }

  // Takes the best steps that are left, until they should have removed a third of the surrogate.
  void widen_further(Plan& plan) const {
    double to_remove = predicted(plan) / 3;
    for (const Step& step : steps_) {
      if (plan[step.group] >= step.to) continue;
      const std::vector<double>& group = sensitivity_[step.group];
      to_remove -= group[plan[step.group]] - entry_of(group, step.to);
      plan[step.group] = step.to;
      if (to_remove < 0) return;
    }
  }

  const std::vector<Gains>& gains_;
  double budget_;
  const Judges& judges_;
  double negligible_gain_;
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

double least_budget(const Measurement& measured, double predicted, double exponent) {
  const double luck = measured.surrogate > 0 ? predicted / measured.surrogate : 1;
  return measured.upper_bound * std::pow(std::max(luck, 1.0), exponent);
}

double gain_of(const Plan& plan, const std::vector<Gains>& gains) { return sum_over(plan, gains); }

double predicted_surrogate(const Plan& plan, const Sensitivities& sensitivities) {
  return sum_over(plan, sensitivities);
}

std::vector<Plan> plans_in_order(const std::vector<Gains>& gains,
                                 const Sensitivities& sensitivities, int most) {
  Plan plan(gains.size());
  const double spacing = gain_of(plan, gains) / most;
  std::vector<Plan> plans{plan};
  double given_up = 0;
  for (const Step& step : ordered_steps(gains, sensitivities)) {
    take(step, plan);
    given_up += step.cost;
    if (given_up < spacing) continue;
    plans.push_back(plan);
    given_up = 0;
  }
  if (plans.back() != plan) plans.push_back(plan);
  return plans;
}

std::optional<Plan> search(const std::vector<Gains>& gains, double budget, const Judges& judges) {
  return Search(gains, budget, judges).run();
}

}  // namespace narrowcast::search
