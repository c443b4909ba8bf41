#include "search/sample_split.h"

#include <cmath>
#include <numeric>
#include <unordered_set>

#include "base/errors.h"
#include "reference/reference.h"
#include "samples/links.h"
#include "search/near_repeats.h"

namespace narrowcast::search {

// Reading every sample first also reports a bad file before the long work.
SampleSplit::Survey SampleSplit::survey(const Samples& samples) {
  // A stream's errors come in runs, so its spread is that of a few long stretches.
  constexpr size_t kStretches = 16;
  Survey found;
  NearRepeats repeats;
  for (size_t i = 0; i < samples.size(); ++i) {
    const std::vector<Tensor> sample = samples.load(i);
    found.fingerprints.push_back(fingerprint_of(sample));
    if (samples.is_stream()) {
      found.clusters.push_back(i * kStretches / samples.size());
    } else {
      repeats.add(sample);
    }
  }
  if (!samples.is_stream()) found.clusters = repeats.clusters();
  return found;
}

SampleSplit::SampleSplit(const ir::Module& original, const Samples& samples, const Metric& metric,
                         ThreadPool& pool, const Progress& progress, MoreRanges more_ranges)
    : samples_(samples),
      outputs_(original.outputs),
      links_(links_of(samples, original.outputs)),
      loss_(metric, analysis::find_selections(original), samples.is_stream()),
      decisions_(find_decisions(original)),
      pool_(pool),
      progress_(progress),
      more_ranges_(std::move(more_ranges)),
      survey_(survey(samples)),
      references_(with_scores(original, decisions_), samples, links_, pool, progress) {
  Subset distinct;
  std::unordered_set<size_t> seen;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    if (seen.insert(survey_.fingerprints[sample]).second || samples.is_stream())
      distinct.push_back(sample);
  }
  divide(distinct);
  all_sizes_ = sizes(distinct);
  all_sizes_.check_reference(outputs_);
  constexpr size_t kEnoughToLearn = 16;
  for (size_t i = 0; loss_.is_function() && i < std::min(kEnoughToLearn, fitting_.size()); ++i) {
    const std::vector<Tensor> reference = references_[fitting_[i]];
    loss_.learn_outputs(std::span(reference).first(outputs_.size()));
  }
}

void SampleSplit::divide(const Subset& distinct) {
  const bool is_stream = samples_.is_stream();
  distinct_ = distinct.size();
  independent_ = is_stream || distinct.empty() ? distinct_ : std::ranges::max(survey_.clusters) + 1;
  for (const size_t sample : distinct) {
    const size_t i = is_stream ? sample : survey_.clusters[sample];
    const bool held =
        is_stream ? i >= independent_ * 3 / 4 : i % 4 == std::min<size_t>(3, independent_ - 1);
    if (held) held_out_.push_back(sample);
    if (held && independent_ > 1) continue;
    const bool is_unseen = is_stream ? i >= independent_ / 2 && i > 0 : i % 4 == 2;
    (is_unseen ? unseen_by_repairs_ : for_repairs_).push_back(sample);
    fitting_.push_back(sample);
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
  for (const size_t sample : subset) {
    const std::vector<Tensor> reference = references_[sample];
    sums.merge(loss_.sizes(std::span(reference).first(outputs_.size())));
  }
  if (!all_sizes_.outputs.empty()) sums.adopt_parts(all_sizes_);
  return sums;
}

analysis::Calibration SampleSplit::calibrate(const ir::Module& module) const {
  analysis::Calibration calibration(module);
  observe(*reference::compile_precise(module), fitting_, "calibrating", calibration);
  if (more_ranges_) calibration.merge(more_ranges_(module, survey_.fingerprints));
  return calibration;
}

void SampleSplit::observe(const runtime::Program& program, const Subset& subset,
                          std::string_view stage, runtime::Observer& observer) const {
  for (size_t done = 0; done < subset.size(); ++done) {
    progress_(stage, done, subset.size());
    program.run(inputs(subset[done]), pool_, &observer);
  }
}

bool SampleSplit::run(const runtime::Program& program, const Subset& subset, std::string_view stage,
                      Margin& all, Margin* unseen) const {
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
      return false;
    }
    if (sample != subset[done]) continue;
    const std::vector<Tensor> reference = references_[subset[done++]];
    const analysis::LossSums sums = loss_.measure(std::span(results).first(outputs_.size()),
                                                  std::span(reference).first(outputs_.size()));
    all.add(survey_.clusters[sample], sums, results, reference);
    if (unseen && std::ranges::binary_search(unseen_by_repairs_, sample))
      unseen->add(survey_.clusters[sample], sums, results, reference);
  }
  return true;
}

Measurement SampleSplit::measure_fit(const runtime::Program& program, bool is_repaired) const {
  // The unseen third tells the level of the error, and all of them together its uncertainty.
  constexpr double kFittingOverUnseen = 3;
  Margin all(all_sizes_, decisions_, is_stream());
  Margin unseen(all_sizes_, decisions_, is_stream());
  if (!run(program, fitting_, "trying plans", all, is_repaired ? &unseen : nullptr))
    return {INFINITY, INFINITY, INFINITY, INFINITY};
  const auto bound = [&](double times) {
    return std::max(all.upper_bound(times), unseen.upper_bound(kFittingOverUnseen * times));
  };
  return {std::max(all.sums().error(), unseen.sums().error()), bound(1),
          loss_.surrogate(all.sums()), bound(kMoreSamples)};
}

double SampleSplit::surrogate(const runtime::Program& program, const Subset& subset) const {
  Margin margin(all_sizes_, decisions_, is_stream());
  return run(program, subset, {}, margin) ? loss_.surrogate(margin.sums()) : INFINITY;
}

analysis::Figure SampleSplit::judge(const runtime::Program& program) const {
  Margin margin(all_sizes_, decisions_, is_stream());
  if (!run(program, held_out_, "checking held-out samples", margin))
    return {INFINITY, "a run that fails"};
  return margin.sums().figure(outputs_);
}

}  // namespace narrowcast::search
