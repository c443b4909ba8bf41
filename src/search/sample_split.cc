#include "search/sample_split.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <unordered_set>

#include "base/errors.h"
#include "reference/reference.h"
#include "samples/links.h"

namespace narrowcast::search {
namespace {

// Reading every sample first also reports a bad file before the long work.
std::vector<size_t> fingerprints_of(const Samples& samples) {
  std::vector<size_t> fingerprints(samples.size());
  for (size_t i = 0; i < samples.size(); ++i) fingerprints[i] = fingerprint_of(samples.load(i));
  return fingerprints;
}

}  // namespace

SampleSplit::SampleSplit(const ir::Module& original, const Samples& samples, const Metric& metric,
                         ThreadPool& pool, const Progress& progress, MoreRanges more_ranges)
    : samples_(samples),
      links_(links_of(samples, original.outputs)),
      loss_(analysis::Loss::of(metric, samples.is_stream())),
      pool_(pool),
      progress_(progress),
      more_ranges_(std::move(more_ranges)),
      fingerprints_(fingerprints_of(samples)),
      references_(original, samples, links_, pool, progress) {
  Subset distinct;
  std::unordered_set<size_t> seen;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    if (seen.insert(fingerprints_[sample]).second || samples.is_stream())
      distinct.push_back(sample);
  }
  divide(distinct);
}

void SampleSplit::divide(const Subset& distinct) {
  const size_t count = distinct_ = distinct.size();
  for (size_t i = 0; i < count; ++i) {
    const bool held =
        samples_.is_stream() ? i >= count * 3 / 4 : i % 4 == std::min<size_t>(3, count - 1);
    if (held) held_out_.push_back(distinct[i]);
    if (held && count > 1) continue;
    (fitting_.size() % 3 == 2 ? unseen_by_repairs_ : for_repairs_).push_back(distinct[i]);
    fitting_.push_back(distinct[i]);
  }
}

std::vector<Tensor> SampleSplit::inputs(size_t sample) const {
  std::vector<Tensor> inputs = samples_.load(sample);
  if (links_.empty() || sample == 0) return inputs;
  const std::vector<Tensor> before = references_[sample - 1];
  for (const runtime::Link& link : links_) inputs[link.input] = link.carry(before);
  return inputs;
}

analysis::LossSums SampleSplit::sizes(const Subset& subset) const {
  analysis::LossSums sums;
  for (const size_t sample : subset) sums.merge(loss_->sizes(references_[sample]));
  return sums;
}

analysis::Calibration SampleSplit::calibrate(const ir::Module& module) const {
  analysis::Calibration calibration(module);
  observe(*reference::compile_precise(module), fitting_, "calibrating", calibration);
  if (more_ranges_) calibration.merge(more_ranges_(module, fingerprints_));
  return calibration;
}

void SampleSplit::observe(const runtime::Program& program, const Subset& subset,
                          std::string_view stage, runtime::Observer& observer) const {
  for (size_t done = 0; done < subset.size(); ++done) {
    progress_(stage, done, subset.size());
    program.run(inputs(subset[done]), pool_, &observer);
  }
}

Measurement SampleSplit::measure(const runtime::Program& program, const Subset& subset,
                                 std::string_view stage) const {
  // A plan that only just fits the samples it was chosen on misses the budget on new ones. The
  // margin is two standard errors of the difference between two sets of this size.
  constexpr double kDeviations = 2 * std::numbers::sqrt2;
  constexpr double kLeastMargin = 1.05;
  analysis::LossSums error;
  const auto state = program.start(links_);
  Subset to_run = subset;
  if (samples_.is_stream() && !subset.empty()) {
    to_run.resize(subset.back() + 1);
    std::iota(to_run.begin(), to_run.end(), 0);
  }
  size_t done = 0;
  for (const size_t sample : to_run) {
    if (!stage.empty()) progress_(stage, done, subset.size());
    const std::vector<Tensor> inputs = samples_.load(sample);
    std::vector<Tensor> results;
    try {
      results = state->run(inputs, pool_);
    } catch (const Error&) {
      return {INFINITY, INFINITY, INFINITY};
    }
    if (sample == subset[done]) error.merge(loss_->measure(results, references_[subset[done++]]));
  }
  return {error.error(), std::max(error.error(kDeviations), kLeastMargin * error.error()),
          loss_->surrogate(error)};
}

}  // namespace narrowcast::search
