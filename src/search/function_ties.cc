#include "search/function_ties.h"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "analysis/scores.h"
#include "search/near_ties.h"

namespace narrowcast::search {
namespace {

// Factors are sought up to 2^12, to within 7%.
constexpr double kMostOctaves = 12;
constexpr int kBisections = 7;

// A float output with its error multiplied. A probability's error is multiplied in its logit: where
// it is saturated it hardly moves, however near the noise comes to turning it.
class Amplifier {
 public:
  Amplifier(const Tensor& got, const Tensor& reference, const analysis::OutputMeter& meter)
      : got_(got), least_(meter.is_nonnegative() ? 0 : -INFINITY) {
    if (meter.is_discrete() || !is_float(got.dtype()) || got.shape() != reference.shape()) return;
    const analysis::Comparison values(got, reference);
    if (!values.fault.empty()) return;
    if (meter.may_be_probabilities())
      link_ = analysis::rows_are_probabilities(reference) ? Link::kSoftmax : Link::kSigmoid;
    for (int64_t i = 0; i < got.size(); ++i) {
      const double exact = values.is_measured(i) ? values.reference[i] : values.got[i];
      exact_.push_back(link_ == Link::kNone      ? exact
                       : link_ == Link::kSoftmax ? std::log(exact)
                                                 : std::log(exact / (1 - exact)));
      const double x = values.got[i];
      const double noisy = link_ == Link::kNone      ? x
                           : link_ == Link::kSoftmax ? resolved_log(x)
                                                     : resolved_logit(x);
      noise_.push_back(std::isfinite(noisy - exact_[i]) ? noisy - exact_[i] : 0);
    }
  }

  Tensor operator()(double factor) const {
    if (exact_.empty()) return got_;
    std::vector<double> values(exact_.size());
    for (size_t i = 0; i < values.size(); ++i) {
      const double x = exact_[i] + (factor * noise_[i]);
      values[i] = link_ == Link::kSigmoid ? 1 / (1 + std::exp(-x))
                  : link_ == Link::kNone  ? std::max(x, least_)
                                          : x;
    }
    const int64_t length = analysis::row_length(got_.shape());
    for (int64_t first = 0; link_ == Link::kSoftmax && first < got_.size(); first += length) {
      const auto row = std::span(values).subspan(first, length);
      const double top = std::ranges::max(row);
      for (double& x : row) x = std::exp(x - top);
      const double sum = std::reduce(row.begin(), row.end());
      for (double& x : row) x /= sum;
    }
    return Tensor::of(got_.shape(), values).contiguous(got_.dtype());
  }

 private:
  enum class Link : uint8_t { kNone, kSigmoid, kSoftmax };

  Tensor got_;
  double least_;
  Link link_ = Link::kNone;
  std::vector<double> exact_;
  std::vector<double> noise_;
};

// `count` of them, from `first` on, become another that the function may expect.
Tensor with_wrong_labels(const Tensor& labels, size_t first, size_t count) {
  std::vector<double> values = labels.to_vector<double>();
  const auto [low, high] = std::ranges::minmax(values);
  const double other = low < high ? high : low == 0 ? 1 : 0;
  for (size_t i = first; i < first + count; ++i) {
    double& value = values[i % values.size()];
    value = value == low ? other : low;
  }
  return Tensor::of(labels.shape(), values).contiguous(labels.dtype());
}

}  // namespace

FunctionTies::FunctionTies(const analysis::Loss& loss, const analysis::LossSums& sizes)
    : loss_(loss), sizes_(sizes), label_costs_(sizes.outputs.size()) {}

bool FunctionTies::holds_labels(size_t output) const {
  return sizes_.outputs[output].is_discrete() && loss_.is_computed(output);
}

void FunctionTies::add(double error, analysis::Outputs got, analysis::Outputs reference) {
  ++samples_;
  if (std::isinf(error)) return;
  std::vector<Tensor> exact(got.size());
  for (size_t i = 0; i < got.size(); ++i) exact[i] = reference[i].contiguous(got[i].dtype());
  const double floor = std::min(loss_.try_function(exact, reference), error);
  floors_ += floor;
  price_labels(floor, exact, reference);
  if (error > floor) {
    steps_.push_back({1, error - floor});
  } else {
    find_step(floor, got, reference);
  }
}

void FunctionTies::find_step(double floor, analysis::Outputs got, analysis::Outputs reference) {
  std::vector<Amplifier> amplifiers;
  amplifiers.reserve(got.size());
  for (size_t i = 0; i < got.size(); ++i)
    amplifiers.emplace_back(got[i], reference[i], sizes_.outputs[i]);
  const auto rise_at = [&](double octaves) {
    std::vector<Tensor> amplified(got.size());
    for (size_t i = 0; i < got.size(); ++i) amplified[i] = amplifiers[i](std::exp2(octaves));
    return loss_.try_function(amplified, reference) - floor;
  };
  double low = 0;
  double high = kMostOctaves;
  double height = 0;
  for (int i = 0; i < kBisections; ++i) {
    const double middle = (low + high) / 2;
    const double rise = rise_at(middle);
    (rise > 0 ? high : low) = middle;
    if (rise > 0) height = rise;
  }
  // A function may rise by degrees from its threshold, which a real error would overshoot.
  constexpr double kOvershoot = 1.0 / 3;
  if (height > 0) steps_.push_back({std::exp2(high), std::max(height, rise_at(high + kOvershoot))});
}

void FunctionTies::price_labels(double floor, analysis::Outputs exact,
                                analysis::Outputs reference) {
  for (size_t output = 0; output < exact.size(); ++output) {
    if (!holds_labels(output)) continue;
    std::vector<Tensor> got(exact.begin(), exact.end());
    double cost = 0;
    // The function may forgive a few.
    for (int64_t count = 1; count <= exact[output].size() && cost == 0; count *= 2) {
      got[output] = with_wrong_labels(exact[output], static_cast<size_t>(samples_), count);
      const double rise = loss_.try_function(got, reference) - floor;
      if (std::isfinite(rise)) cost = std::max(rise, 0.0) / static_cast<double>(count);
    }
    label_costs_[output] += cost;
  }
}

// Multiplying the errors by f moves the function in a share of the samples that grows as f^k. This
// returns k. It is 1 for a function with ties, whose gaps are spread evenly down to zero. It is
// higher for one with a tolerance, which all samples exceed at about the same factor. A high k
// promises few steps at f = 1, so this is a lower confidence bound on Hill's estimate of it.
double FunctionTies::tail_exponent(std::span<const Step> sorted, double weight) const {
  const size_t count = std::min(sorted.size(), static_cast<size_t>(samples_ / 2));
  if (count < 2 || sorted[0].factor == 1) return 1;
  const double resolution = std::numbers::ln2 * kMostOctaves / (1 << kBisections);
  double spread = 0;
  for (const Step& step : sorted.first(count))
    spread += std::max(std::log(sorted[count - 1].factor / step.factor), resolution / 2);
  const auto events = static_cast<double>(count - 1);
  // The spread has a gamma distribution, whose lowest percentile is Wilson and Hilferty's.
  const double variance = 1 / (9 * weight * events);
  return std::max(1.0, events / spread * std::pow(1 - variance - (2.33 * std::sqrt(variance)), 3));
}

// The chance that the error itself moves the function, times the mean height of a step. As in
// survival analysis, that chance is events over exposure: the events are the few steps with the
// least factors, and a sample is exposed for f^k, up to its own step or else the last of those.
double FunctionTies::bound(double weight) const {
  const double floor = floors_ / samples_;
  const auto moved = static_cast<size_t>(std::ranges::count(steps_, 1.0, &Step::factor));
  if (steps_.empty() || static_cast<double>(moved) == samples_) return floor;
  std::vector<Step> sorted = steps_;
  std::ranges::sort(sorted, {}, &Step::factor);
  const double exponent = tail_exponent(sorted, weight);
  const size_t wanted = moved + std::max<size_t>(3, std::lround(std::sqrt(samples_)));
  const double reach = wanted > sorted.size() ? std::exp2(kMostOctaves) : sorted[wanted - 1].factor;
  sorted.resize(std::min(wanted, sorted.size()));

  const auto events = static_cast<double>(sorted.size());
  double exposure = (samples_ - events) * std::pow(reach, exponent);
  analysis::Term height;
  for (const Step& step : sorted) {
    exposure += std::pow(step.factor, exponent);
    if (std::isfinite(step.height)) height.merge({step.height, 1});
  }
  return floor + (most_events(events, weight) / exposure * (height.size > 0 ? height.ratio() : 1));
}

}  // namespace narrowcast::search
