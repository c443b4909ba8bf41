#include "search/trials.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <unordered_set>

#include "analysis/error_meter.h"
#include "base/errors.h"
#include "reference/reference.h"
#include "samples/carrier.h"

namespace narrowcast::search {
namespace {

// NaN matches NaN, so an output of nothing else would let any model meet any budget.
void refuse_all_nan(const std::vector<Port>& ports, const std::vector<Tensor>& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const std::vector<double> values = results[i].to_vector<double>();
    if (!values.empty() && std::ranges::all_of(values, [](double x) { return std::isnan(x); })) {
      fail("output {} is all NaN even in FP64, so there is nothing to measure against",
           in_quotes(ports[i].name));
    }
  }
}

}  // namespace

Trials::Trials(const ir::Module& original, const Samples& samples, Metric metric, ThreadPool& pool,
               const Progress& progress, MoreRanges more_ranges)
    : outputs_(original.outputs),
      samples_(samples),
      metric_(std::move(metric)),
      pool_(pool),
      progress_(progress),
      more_ranges_(std::move(more_ranges)) {
  // Reading all first also reports a bad file before the long work.
  Subset distinct;
  std::unordered_set<size_t> seen;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    if (seen.insert(samples.fingerprint(sample)).second || samples.is_stream())
      distinct.push_back(sample);
  }
  split(distinct);

  const auto precise = reference::compile_precise(original);
  Carrier carrier(samples, outputs_);
  int64_t elements = 0;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    progress("computing the FP64 reference", sample, samples.size());
    const std::vector<Tensor> inputs = carrier.feed(samples.load(sample));
    with_context(samples.label(sample), [&] {
      const std::vector<Tensor> results = precise->run(inputs, pool);
      refuse_all_nan(outputs_, results);
      for (const Tensor& result : results) elements += result.size();
      references_.push_back(results);
      carrier.keep(results);
    });
  }
  if (elements == 0)
    fail("every output is empty for these samples, so there is nothing to measure");
}

void Trials::split(const Subset& distinct) {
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

std::vector<Tensor> Trials::inputs(size_t sample) const {
  Carrier carrier(samples_, outputs_);
  if (samples_.is_stream() && sample > 0) carrier.keep(references_[sample - 1]);
  return carrier.feed(samples_.load(sample));
}

std::vector<double> Trials::output_weights(const Subset& subset) const {
  analysis::ModelError sizes;
  for (const size_t sample : subset) {
    const std::vector<Tensor> reference = references_[sample];
    sizes.add(reference, reference);
  }
  return sizes.output_weights();
}

analysis::Calibration Trials::calibrate(const ir::Module& module) const {
  analysis::Calibration calibration(module);
  observe(*reference::compile_precise(module), fitting_, "calibrating", calibration);
  if (more_ranges_) calibration.merge(more_ranges_(module));
  return calibration;
}

void Trials::observe(const runtime::Program& program, const Subset& subset, std::string_view stage,
                     runtime::Observer& observer) const {
  for (size_t done = 0; done < subset.size(); ++done) {
    progress_(stage, done, subset.size());
    program.run(inputs(subset[done]), pool_, &observer);
  }
}

Measurement Trials::measure(const runtime::Program& program, const Subset& subset,
                            std::string_view stage) const {
  // A plan that only just fits the samples it was chosen on misses the budget on new ones. The
  // margin is two standard errors of the difference between two sets of this size.
  constexpr double kDeviations = 2 * std::numbers::sqrt2;
  constexpr double kLeastMargin = 1.05;
  analysis::ModelError error(metric_);
  Carrier carrier(samples_, outputs_);
  Subset to_run = subset;
  if (samples_.is_stream() && !subset.empty()) {
    to_run.resize(subset.back() + 1);
    std::iota(to_run.begin(), to_run.end(), 0);
  }
  size_t done = 0;
  for (const size_t sample : to_run) {
    if (!stage.empty()) progress_(stage, done, subset.size());
    const std::vector<Tensor> inputs = carrier.feed(samples_.load(sample));
    std::vector<Tensor> results;
    try {
      results = program.run(inputs, pool_);
    } catch (const Error&) {
      return {INFINITY, INFINITY, INFINITY};
    }
    carrier.keep(results);
    if (sample == subset[done]) error.add(results, references_[subset[done++]]);
  }
  return {error.error(), std::max(error.error(kDeviations), kLeastMargin * error.error()),
          error.l2_error()};
}

}  // namespace narrowcast::search
