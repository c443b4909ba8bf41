#include "search/sample_split.h"

#include <cmath>
#include <numeric>
#include <unordered_set>

#include "analysis/sensitivity.h"
#include "analysis/timing.h"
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
      loss_(metric, original, samples.is_stream()),
      decisions_(find_decisions(original)),
      pool_(pool),
      progress_(progress),
      more_ranges_(std::move(more_ranges)),
      survey_(survey(samples)),
      subsets_(divide(survey_, samples.is_stream())),
      calibration_(original, &pool),
      references_(with_scores(original, decisions_), samples, links_, pool, progress, calibration_,
                  fitting()) {
  all_sizes_ = sizes(all());
  all_sizes_.check_reference(outputs_);
  constexpr size_t kEnoughToLearn = 16;
  for (size_t i = 0; loss_.is_function() && i < std::min(kEnoughToLearn, fitting().size()); ++i)
    loss_.learn_outputs(outputs_of(references_[fitting()[i]]));
  if (!decisions_.thresholds.empty()) price_thresholds(original);
}

void SampleSplit::price_thresholds(const ir::Module& original) {
  const size_t count = std::min<size_t>(is_large() ? 3 : 8, fitting().size());
  std::vector<Probe> probes;
  for (size_t i = 0; i < count; ++i) {
    const size_t sample = fitting()[i * fitting().size() / count];
    probes.emplace_back(inputs(sample), references_[sample]);
  }
  for (Threshold& threshold : decisions_.thresholds)
    measure_flips(threshold, original, probes, loss_, pool_);
}

SampleSplit::Subsets SampleSplit::divide(const Survey& survey, bool is_stream) {
  Subsets subsets;
  std::unordered_set<size_t> seen;
  for (size_t sample = 0; sample < survey.fingerprints.size(); ++sample) {
    if (seen.insert(survey.fingerprints[sample]).second || is_stream)
      subsets.distinct.push_back(sample);
  }
  if (subsets.distinct.empty()) return subsets;
  const size_t count = is_stream ? subsets.distinct.size() : std::ranges::max(survey.clusters) + 1;
  subsets.independent = count;
  for (const size_t sample : subsets.distinct) {
    const size_t i = is_stream ? sample : survey.clusters[sample];
    const bool held = is_stream ? i >= count * 3 / 4 : i % 4 == std::min<size_t>(3, count - 1);
    if (held) subsets.held_out.push_back(sample);
    if (held && count > 1) continue;
    const bool is_unseen = is_stream ? i >= count / 2 && i > 0 : i % 4 == 2;
    (is_unseen ? subsets.unseen_by_repairs : subsets.for_repairs).push_back(sample);
    subsets.fitting.push_back(sample);
  }
  return subsets;
}

SampleSplit::Ranking SampleSplit::for_ranking(size_t count) const {
  Subset traced = subsets_.unseen_by_repairs;
  traced.insert(traced.end(), for_repairs().begin(), for_repairs().end());
  count = std::min(count, traced.size());
  // Neighbours in a stream are alike, so these are spread over all of it.
  const size_t span = samples_.is_stream() ? traced.size() : count;
  for (size_t i = 0; i < count; ++i) traced[i] = traced[i * span / count];
  traced.resize(count);
  std::ranges::sort(traced);
  // Gradients see one step of a stream, and not what builds up over many. So there every estimate
  // that real runs exceed is corrected, and those runs cover all of it.
  if (samples_.is_stream()) return {traced, fitting(), 1};
  return {traced, traced, analysis::kUsualScatter};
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
  for (const size_t sample : subset) sums.merge(loss_.sizes(outputs_of(references_[sample])));
  if (!all_sizes_.outputs.empty()) sums.adopt_parts(all_sizes_);
  return sums;
}

double SampleSplit::multiply_adds() const {
  return calibration_.total_multiply_adds() / static_cast<double>(fitting().size());
}

analysis::Calibration SampleSplit::calibrate(const ir::Module& module, Values values) const {
  std::optional<analysis::Calibration> calibration;
  if (values == Values::kSame) calibration = calibration_.carried_over(module);
  if (!calibration) {
    observe(*reference::compile_precise(module, reference::Sums::kSingle), fitting(), "calibrating",
            calibration.emplace(module, &pool_));
  }
  if (more_ranges_) calibration->merge(more_ranges_(module, survey_.fingerprints));
  return std::move(*calibration);
}

void SampleSplit::observe(const runtime::Program& program, const Subset& subset,
                          std::string_view stage, runtime::Observer& observer) const {
  for (size_t done = 0; done < subset.size(); ++done) {
    progress_(stage, done, subset.size());
    program.run(inputs(subset[done]), pool_, &observer);
  }
}

bool SampleSplit::run(const runtime::Program& program, std::span<const size_t> subset,
                      std::string_view stage, Visitor visit) const {
  const auto state = program.start(links_);
  Subset to_run(subset.begin(), subset.end());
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
    const analysis::LossSums sums = loss_.measure(outputs_of(results), outputs_of(reference));
    if (!visit(sample, sums, results, reference)) break;
  }
  return true;
}

std::optional<analysis::LossSums> SampleSplit::total_loss(const runtime::Program& program,
                                                          std::span<const size_t> subset,
                                                          std::string_view stage) const {
  analysis::LossSums total;
  const auto add = [&](size_t, const analysis::LossSums& sums, analysis::Outputs,
                       analysis::Outputs) {
    const bool is_first = total.outputs.empty();
    total.merge(sums);
    if (is_first) total.adopt_parts(all_sizes_);
    return true;
  };
  if (!run(program, subset, stage, add)) return std::nullopt;
  return total;
}

Measurement SampleSplit::measure_fit(const runtime::Program& program, bool is_repaired,
                                     double hopeless) const {
  // Only the unseen third tells the level of the error, which as many held-out samples will
  // confirm. So few often look steady by chance, so the spread of all is applied to that level too.
  constexpr double kFittingOverUnseen = 3;
  Margin all(loss_, all_sizes_, decisions_, samples_.is_stream());
  Margin unseen = all;
  constexpr size_t kFewestToTell = 6;
  const size_t first_look = is_large() ? std::max(kFewestToTell, fitting().size() / 4) : 0;
  size_t done = 0;
  const auto add = [&](size_t sample, const analysis::LossSums& sums, analysis::Outputs got,
                       analysis::Outputs reference) {
    all.add(survey_.clusters[sample], sums, got, reference);
    if (is_repaired && std::ranges::binary_search(subsets_.unseen_by_repairs, sample))
      unseen.add(survey_.clusters[sample], sums, got, reference);
    return ++done != first_look || all.sums().error() <= hopeless;
  };
  if (!run(program, fitting(), "trying plans", add))
    return {INFINITY, INFINITY, INFINITY, INFINITY, all.bound_of_jumps()};
  const auto bound = [&](double times) {
    times *= static_cast<double>(fitting().size()) / static_cast<double>(done);
    const double level = unseen.sums().error();
    const double of_each =
        std::max(all.upper_bound(times), unseen.upper_bound(kFittingOverUnseen * times));
    if (level == 0 || !std::isfinite(of_each)) return of_each;
    const double spread = all.upper_bound(2 * times / kFittingOverUnseen) / all.sums().error();
    // A bound that is further above its error comes from rare events, and not from the level.
    return std::max(of_each, level * std::min(spread, 1 + (0.5 / std::sqrt(times))));
  };
  return {std::max(all.sums().error(), unseen.sums().error()), bound(1),
          loss_.surrogate(all.sums()), bound(kMoreSamples), all.bound_of_jumps()};
}

double SampleSplit::bound_on_all(const runtime::Program& program) const {
  Margin margin(loss_, all_sizes_, decisions_, samples_.is_stream());
  const auto add = [&](size_t sample, const analysis::LossSums& sums, analysis::Outputs got,
                       analysis::Outputs reference) {
    margin.add(survey_.clusters[sample], sums, got, reference);
    return true;
  };
  return run(program, all(), "measuring the original", add) ? margin.upper_bound() : INFINITY;
}

double SampleSplit::surrogate(const runtime::Program& program, const Subset& subset) const {
  const auto total = total_loss(program, subset, {});
  return total ? loss_.surrogate(*total) : INFINITY;
}

analysis::Figure SampleSplit::judge(const runtime::Program& program, size_t most) const {
  const std::span samples(held_out().data(), std::min(most, held_out().size()));
  const auto total = total_loss(program, samples, "checking held-out samples");
  return total ? total->figure(outputs_) : analysis::Figure{INFINITY, "a run that fails"};
}

std::pair<double, double> SampleSplit::time_both(const runtime::Program& first,
                                                 const runtime::Program& second) const {
  constexpr double kSeconds = 0.3;
  progress_("timing", 0, 0);
  const std::vector<Tensor> sample = inputs(0);
  const std::array<std::function<void()>, 2> jobs{[&] { first.run(sample, pool_); },
                                                  [&] { second.run(sample, pool_); }};
  const auto times = analysis::time_in_turn(jobs, kSeconds);
  return {analysis::median(times[0]), analysis::median(times[1])};
}

}  // namespace narrowcast::search
