#include "planner/trials.h"

#include <cmath>
#include <limits>

#include "base/errors.h"
#include "reference/reference.h"

namespace narrowcast::planner {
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

Trials::Trials(const ir::Module& original, const Samples& samples, ThreadPool& pool,
               const Progress& progress)
    : samples_(samples), pool_(pool), progress_(progress) {
  const size_t count = samples.size();
  for (size_t sample = 0; sample < count; ++sample) {
    samples.load(sample);  // A bad file is reported before the long work.
    const bool held = sample % 4 == std::min<size_t>(3, count - 1);
    if (held) held_out_.push_back(sample);
    if (!held || count == 1) fitting_.push_back(sample);
  }
  const auto precise = reference::compile_precise(original);
  for (size_t sample = 0; sample < count; ++sample) {
    progress("computing the FP64 reference", sample, count);
    references_.push_back(run(*precise, sample));
    with_context(samples.label(sample),
                 [&] { refuse_all_nan(original.outputs, references_.back()); });
  }
}

std::vector<Tensor> Trials::run(const runtime::Program& program, size_t sample,
                                runtime::Observer* observer) const {
  const std::vector<Tensor> inputs = samples_.load(sample);
  return with_context(samples_.label(sample), [&] { return program.run(inputs, pool_, observer); });
}

analysis::ModelError Trials::measure(const runtime::Program& program, const Subset& subset,
                                     std::string_view stage, runtime::Observer* observer) const {
  analysis::ModelError error;
  for (size_t done = 0; done < subset.size(); ++done) {
    if (!stage.empty()) progress_(stage, done, subset.size());
    error.add(run(program, subset[done], observer), references_[subset[done]]);
  }
  return error;
}

Trials::Subset Trials::hardest(const runtime::Program& program, size_t count) const {
  if (count >= fitting_.size()) return fitting_;
  std::vector<double> errors(samples_.size());
  for (const size_t sample : fitting_) errors[sample] = measure(program, {sample}).error();
  Subset ranked = fitting_;
  std::ranges::stable_sort(ranked, std::greater{}, [&](size_t sample) { return errors[sample]; });
  ranked.resize(count);
  return ranked;
}

}  // namespace narrowcast::planner
