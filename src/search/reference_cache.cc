#include "search/reference_cache.h"

#include <cmath>

#include "base/errors.h"
#include "reference/reference.h"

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

ReferenceCache::ReferenceCache(const ir::Module& original, const Samples& samples,
                               const runtime::Links& links, ThreadPool& pool,
                               const Progress& progress, runtime::Observer& observer,
                               std::span<const size_t> observed) {
  const auto precise = reference::compile_precise(original);
  const auto state = precise->start(links);
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    progress("computing the FP64 reference", sample, samples.size());
    const std::vector<Tensor> inputs = samples.load(sample);
    with_context(samples.label(sample), [&] {
      const std::vector<Tensor> results = state->run(
          inputs, pool, std::ranges::binary_search(observed, sample) ? &observer : nullptr);
      refuse_all_nan(original.outputs, results);
      results_.push_back(results);
    });
  }
}

}  // namespace narrowcast::search
