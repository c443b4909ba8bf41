#include "search/margin.h"

#include <array>
#include <numbers>
#include <numeric>

#include "analysis/scores.h"

namespace narrowcast::search {
namespace {

using analysis::Term;
using ScoreKind = analysis::Scorer::Kind;

// With no failure in n trials, the rate may still be 3 / n.
constexpr double kUnseenFailures = 3;

// The spread of a sum of errors over clusters of samples.
struct Spread {
  Term total;
  // The standard error of the total's numerator.
  double deviation = 0;
  // How many of those the bound lies above it.
  double quantile = 0;
};

Spread spread_of(const std::map<size_t, Term>& by_cluster, double times) {
  Spread spread;
  for (const auto& [cluster, term] : by_cluster) spread.total.merge(term);
  const auto count = static_cast<double>(by_cluster.size());
  const double ratio = spread.total.size > 0 ? spread.total.ratio() : 0;
  // One more sample, with twice the mean error, stands for the tail that none of these shows.
  double squares = std::pow(spread.total.error / count, 2) / times;
  for (const auto& [cluster, term] : by_cluster)
    squares += std::pow(term.error - (ratio * term.size), 2);
  spread.deviation = std::sqrt(squares / times);
  // Two standard errors of the difference between two such sets, widened as Student's t is.
  spread.quantile = 2 * std::numbers::sqrt2 * (1 + (2 / (count * times)));
  return spread;
}

// On a log scale, as squared errors are skewed far to the right.
double skewed_bound(const Spread& spread) {
  constexpr double kMostExponent = 3;
  if (spread.total.error == 0) return 0;
  const double exponent = spread.quantile * spread.deviation / spread.total.error;
  return spread.total.ratio() * std::exp(std::min(exponent, kMostExponent));
}

// For errors that have a ceiling, and whose tail the near ties account for.
double symmetric_bound(const Spread& spread) {
  return Term{spread.total.error + (spread.quantile * spread.deviation), spread.total.size}.ratio();
}

// Wrong decisions are at least as spread as a Poisson count.
double share_bound(Spread spread, const NearTies::Estimate& ties, double times) {
  spread.deviation = std::max(spread.deviation, std::sqrt(spread.total.error / times));
  spread.total.size = std::max(spread.total.size, 1.0);
  return std::max(symmetric_bound(spread), ties.flips() / spread.total.size);
}

// The most flips that one of 500 new samples has, in 99 of 100 such sets, by Chernoff's bound on
// a Poisson count of mean `rate`.
double most_flips(double rate) {
  constexpr double kRare = 0.01 / 500;
  const auto chance_of = [&](double count) {
    return std::exp(count - rate + (count * std::log(rate / count)));
  };
  double most = std::floor(rate);
  while (chance_of(most + 1) > kRare) ++most;
  return most;
}

// Each cluster's error, over its own size or else the mean one if that is larger.
double worst_ratio(const std::map<size_t, Term>& by_cluster) {
  const double mean = spread_of(by_cluster, 1).total.size / static_cast<double>(by_cluster.size());
  double worst = 0;
  for (const auto& [cluster, term] : by_cluster)
    worst = std::max(worst, Term{term.error, std::max(term.size, mean)}.ratio());
  return worst;
}

// How many times larger the ratio would be in a stream four times as long, which is two doublings.
// The error of the second half over that of the first tells what one doubling brings. It counts up
// to `by_chance`, since it may be luck. Growth is steady if each stretch is worse than the one two
// before it. It then counts up to 3, as for a random walk, and is squared: rounded weights are a
// bias, whose squared error looks like a random walk's at first and later grows with time squared.
double growth_to_come(const std::map<size_t, Term>& by_stretch, double by_chance) {
  constexpr size_t kFewestForTrend = 8;
  std::vector<double> errors;
  std::array<Term, 2> halves;
  bool is_steady = by_stretch.size() >= kFewestForTrend;
  for (const auto& [stretch, term] : by_stretch) {
    halves[2 * errors.size() / by_stretch.size()].merge({term.error, 1});
    if (errors.size() >= 2) is_steady &= term.error > errors[errors.size() - 2];
    errors.push_back(term.error);
  }
  const double late_over_early = Term{halves[1].ratio(), halves[0].ratio()}.ratio();
  const double when_doubled = (std::clamp(late_over_early, 1.0, is_steady ? 3 : by_chance) + 1) / 2;
  return std::pow(when_doubled, is_steady ? 4 : 2);
}

// A state that has gone astray may stay so, and then all of a stream is like its worst stretch.
// A few wrong decisions fall into one stretch by chance.
double bound_in_stream(double bound, const std::map<size_t, Term>& by_stretch, ScoreKind kind) {
  if (kind == ScoreKind::kShare) return bound * growth_to_come(by_stretch, 1);
  const double power = kind == ScoreKind::kRoot ? 0.5 : 1;
  return std::max(bound, std::pow(worst_ratio(by_stretch), power)) *
         std::pow(growth_to_come(by_stretch, 3), power);
}

// A change d of a gap costs p (1 - p) d² / 2 nats, and p (1 - p) integrates to a half.
double divergence_at_ties(const NearTies::Estimate& ties) {
  return std::min(ties.density / 4, ties.decisions / 8) * ties.variance;
}

// A change d of a gap moves a probability by p (1 - p) d, whose square integrates to d² / 12.
double squares_at_ties(const NearTies::Estimate& ties) {
  return std::min(ties.density / 12, ties.decisions / 16) * ties.variance * ties.mass;
}

}  // namespace

double bound_of_mean(const std::map<size_t, Term>& by_sample) {
  return skewed_bound(spread_of(by_sample, 1));
}

Margin::Margin(const analysis::Loss& loss, const analysis::LossSums& sizes,
               const Decisions& decisions, bool is_stream)
    : sizes_(sizes),
      decisions_(decisions),
      is_stream_(is_stream),
      crossings_(decisions.thresholds.size()) {
  if (!loss.is_function()) return;
  function_.emplace(loss, sizes);
  for (size_t output = 0; output < sizes.outputs.size(); ++output) {
    if (function_->holds_labels(output))
      labels_.push_back(
          {output, analysis::Part{analysis::Part::Kind::kIntegers}, ScoreKind::kShare});
  }
}

Term Margin::term_of(const Criterion& criterion, const analysis::LossSums& sample) {
  return criterion.part ? sample.outputs[criterion.output].term(*criterion.part)
                        : sample.scores[criterion.output].loss;
}

void Margin::choose_criteria(const analysis::LossSums& sample) {
  const analysis::Scorer* scorer = sample.scorer();
  for (size_t output = 0; output < sample.scores.size(); ++output)
    criteria_.push_back({.output = output, .kind = scorer ? scorer->kind : ScoreKind::kMean});
  if (!criteria_.empty()) return;
  for (size_t output = 0; output < sizes_.outputs.size(); ++output) {
    for (const analysis::Part& part : sizes_.outputs[output].parts())
      criteria_.push_back({output, part, part.is_count() ? ScoreKind::kShare : ScoreKind::kRoot});
  }
}

void Margin::add(size_t cluster, const analysis::LossSums& sample, analysis::Outputs got,
                 analysis::Outputs reference) {
  if (samples_++ == 0) choose_criteria(sample);
  sums_.merge(sample);
  if (samples_ == 1) sums_.adopt_parts(sizes_);
  const auto add_to = [&](Criterion& criterion) {
    criterion.by_cluster[cluster].merge(term_of(criterion, sample));
    add_ties(criterion, got, reference);
  };
  std::ranges::for_each(criteria_, add_to);
  std::ranges::for_each(labels_, add_to);
  add_crossings(got, reference);
  const size_t outputs = sizes_.outputs.size();
  if (function_) function_->add(sample.error(), got.first(outputs), reference.first(outputs));
}

void Margin::add_ties(Criterion& criterion, analysis::Outputs got,
                      analysis::Outputs reference) const {
  using Kind = analysis::Part::Kind;
  const size_t output = criterion.output;
  NearTies& ties = criterion.ties;
  if (!criterion.part) {
    const analysis::Scorer* scorer = sums_.scorer();
    if (scorer && scorer->reads_classes && output == 0) ties.add_rows(got[0], reference[0]);
  } else if (criterion.part->kind == Kind::kIntegers) {
    const std::vector<Decision>& decisions = decisions_.of_outputs;
    const auto decision = std::ranges::find(decisions, output, &Decision::output);
    const size_t scores = sizes_.outputs.size() + (decision - decisions.begin());
    if (decision == decisions.end() || scores >= got.size()) return;
    if (const std::optional<double> level = decision->level) {
      ties.add_levels(got[scores], reference[scores], *level);
    } else {
      ties.add_rows(got[scores], reference[scores]);
    }
  } else if (criterion.part->kind == Kind::kValues &&
             sizes_.outputs[output].may_be_probabilities()) {
    if (analysis::rows_are_probabilities(reference[output])) {
      criterion.classes_in_tie = 2;
      ties.add_rows(got[output], reference[output]);
    } else {
      ties.add_probabilities(got[output], reference[output]);
    }
  }
}

void Margin::add_crossings(analysis::Outputs got, analysis::Outputs reference) {
  for (size_t i = 0; i < crossings_.size(); ++i) {
    const Threshold& threshold = decisions_.thresholds[i];
    Crossings& crossings = crossings_[i];
    crossings.is_known = threshold.place < got.size();
    if (!crossings.is_known) continue;
    const std::vector<double> noisy = threshold.offsets(got, reference);
    const std::vector<double> exact = threshold.offsets(reference, reference);
    if (noisy.size() != exact.size()) continue;
    for (size_t k = 0; k < exact.size(); ++k) crossings.seen += noisy[k] * exact[k] < 0 ? 1 : 0;
    const Shape shape{std::ssize(exact)};
    crossings.ties.add_levels(Tensor::of(shape, noisy), Tensor::of(shape, exact), 0);
  }
}

// How many independent samples one is worth.
double Margin::independence() const {
  return static_cast<double>(criteria_[0].by_cluster.size()) / samples_;
}

double Margin::bound_of(const Criterion& criterion, double times) const {
  // Among many new samples, the worst is further off than among these.
  constexpr double kWorstSampleMargin = 2;
  const Spread spread = spread_of(criterion.by_cluster, times);
  const double weight = times * independence();
  const NearTies::Estimate ties = criterion.ties.estimate(weight);
  const double size = spread.total.size;
  if (criterion.kind == ScoreKind::kShare) return share_bound(spread, ties, times);
  const double measured = ties.variance > 0 ? symmetric_bound(spread) : skewed_bound(spread);
  if (criterion.kind == ScoreKind::kMean)
    return std::max(measured, Term{divergence_at_ties(ties), size}.ratio());
  if (!criterion.part) return std::sqrt(measured);
  if (ties.variance == 0) {
    const double worst = sums_.outputs[criterion.output].worst_sample(*criterion.part);
    return std::max(std::sqrt(measured),
                    kWorstSampleMargin * worst / analysis::kBudgetsForOneSample);
  }
  // If the samples hold only small probabilities, near ties would add to the size too.
  const double at_ties = criterion.classes_in_tie * squares_at_ties(ties) /
                         std::max(size, ties.mass * std::min(ties.density, ties.decisions) / 2);
  // The most noise that meets a tie among hundreds of new samples, in standard deviations. It is
  // widened as Student's t is, since a few rows tell the deviation poorly.
  const double worst_noise = 2.5 * (1 + (3 / std::max(weight * ties.decisions, 1.0)));
  const double at_closest_tie = criterion.classes_in_tie * worst_noise * worst_noise *
                                ties.variance * ties.mass / 16 /
                                std::max(size / samples_, ties.mass / 4);
  return std::max(std::sqrt(std::max(measured, at_ties)),
                  std::sqrt(at_closest_tie) / analysis::kBudgetsForOneSample);
}

Margin::Jumps Margin::jumps_in(const Criterion& criterion, double times) const {
  const double weight = times * independence();
  Jumps jumps;
  for (size_t i = 0; i < crossings_.size(); ++i) {
    std::vector<double> prices;
    for (const analysis::LossSums& flip : decisions_.thresholds[i].flips)
      prices.push_back(term_of(criterion, flip).error);
    const Crossings& crossings = crossings_[i];
    const double flips =
        crossings.is_known ? crossings.ties.estimate(weight).flips() : kUnseenFailures / weight;
    if (prices.empty() || !(flips > 0)) continue;
    const double mean =
        std::reduce(prices.begin(), prices.end()) / static_cast<double>(prices.size());
    if (flips > crossings.seen) jumps.in_all += (flips - crossings.seen) * mean;
    // Where prices vary, the highest of many lies beyond these few.
    const auto [low, high] = std::ranges::minmax(prices);
    jumps.in_worst_sample += most_flips(flips / samples_) * (high + (high - low));
  }
  return jumps;
}

double Margin::bound_with_jumps(const Criterion& criterion, Term total, double times) const {
  const Jumps jumps = jumps_in(criterion, times);
  if (jumps.in_all + jumps.in_worst_sample == 0 || total.size == 0) return 0;
  const double power = criterion.kind == ScoreKind::kRoot ? 0.5 : 1;
  const double overall = std::pow((total.error + jumps.in_all) / total.size, power);
  // Only the L2 error limits single samples, and there a few wrong integers count as chance.
  if (!criterion.part || criterion.part->is_count()) return overall;
  const double worst = std::sqrt((total.error + (samples_ * jumps.in_worst_sample)) / total.size);
  return std::max(overall, worst / analysis::kBudgetsForOneSample);
}

// What a function that moves in steps will give, from how near the samples come to one.
double Margin::bound_between_steps(const FunctionTies& function, double times) const {
  const double weight = times * independence();
  double bound = function.bound(weight);
  for (const Criterion& labels : labels_) {
    const double count = spread_of(labels.by_cluster, times).total.size;
    const bool has_scores = labels.ties.estimate(weight).decisions > 0;
    const double wrong =
        std::max(bound_of(labels, times) * count, has_scores ? 0 : kUnseenFailures / weight);
    bound += function.cost_of_label(labels.output) * wrong / samples_;
  }
  return bound;
}

double Margin::bound_of_jumps() const {
  double bound = 0;
  for (const Criterion& criterion : criteria_) {
    const double size = spread_of(criterion.by_cluster, 1).total.size;
    bound = std::max(bound, bound_with_jumps(criterion, {0, size}, 1));
  }
  return bound;
}

double Margin::upper_bound(double times) const {
  // A few dozen real samples can look steady, and lack the one in twenty that is half as bad again.
  const double count = std::max(times * static_cast<double>(samples_), 1.0);
  const double least_margin = 1 + std::clamp(0.6 / std::sqrt(count), 0.05, 0.15);
  double bound = least_margin * sums_.error();
  if (std::isinf(bound) || criteria_.empty()) return bound;
  for (const Criterion& criterion : criteria_) {
    const Term total = spread_of(criterion.by_cluster, times).total;
    double own = std::max(bound_of(criterion, times), bound_with_jumps(criterion, total, times));
    if (function_) own = std::max(own, bound_between_steps(*function_, times));
    if (is_stream_) own = bound_in_stream(own, criterion.by_cluster, criterion.kind);
    bound = std::max(bound, own);
  }
  return bound;
}

}  // namespace narrowcast::search
