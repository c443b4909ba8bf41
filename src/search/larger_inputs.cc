#include "search/larger_inputs.h"

#include "base/errors.h"
#include "reference/reference.h"

namespace narrowcast::search {
namespace {

constexpr double kGrowth = 4;

// Masks are none, and nor are settings, such as a few scales.
bool is_signal(const Tensor& input) {
  constexpr int64_t kMostSettings = 4;
  constexpr double kMasked = -1e4;
  if (!input || !is_float(input.dtype()) || (input.rank() <= 1 && input.size() <= kMostSettings)) {
    return false;
  }
  return !std::ranges::all_of(input.to_vector<double>(),
                              [](double x) { return x == 0 || x == 1 || x <= kMasked; });
}

Tensor enlarged(const Tensor& input) {
  if (!is_signal(input)) return input;
  std::vector<double> values = input.to_vector<double>();
  for (double& value : values) value *= kGrowth;
  return Tensor::of(input.shape(), values).contiguous(input.dtype());
}

class LargerRanges final : public runtime::Observer {
 public:
  LargerRanges(const ir::Module& module, const analysis::Calibration& usual)
      : usual_(usual), larger_(module), values_(std::ssize(module.values)) {}

  void on_value(ir::ValueId id, Tensor& tensor) override {
    larger_.on_value(id, tensor);
    // A loop that ends on the samples need not end on these.
    if (id < values_ && larger_[id].occurrences > kGrowth * (usual_[id].occurrences + 16)) {
      fail("a loop goes on for too long");
    }
  }

  std::vector<analysis::Statistics> ranges() const {
    std::vector<analysis::Statistics> found;
    found.reserve(values_);
    for (ir::ValueId id = 0; id < values_; ++id) {
      found.push_back(
          {.low = larger_[id].low, .high = larger_[id].high, .smallest = usual_[id].smallest});
    }
    return found;
  }

 private:
  const analysis::Calibration& usual_;
  analysis::Calibration larger_;
  int64_t values_;
};

}  // namespace

void allow_for_larger_inputs(const ir::Module& module, const SampleSplit& split,
                             analysis::Calibration& calibration) {
  // The margin that every range gets covers the other samples.
  constexpr size_t kMostSamples = 4;
  std::vector<std::pair<double, size_t>> by_peak;
  for (const size_t sample : split.fitting()) {
    double peak = 0;
    for (const Tensor& input : split.inputs(sample)) {
      if (is_signal(input)) peak = std::max(peak, analysis::statistics_of(input).peak());
    }
    if (peak > 0) by_peak.emplace_back(peak, sample);
  }
  if (by_peak.empty()) return;
  std::ranges::sort(by_peak, std::greater{});
  by_peak.resize(std::min(by_peak.size(), kMostSamples));

  const auto program = reference::compile_precise(module);
  LargerRanges observer(module, calibration);
  for (const auto& [peak, sample] : by_peak) {
    std::vector<Tensor> inputs = split.inputs(sample);
    std::ranges::transform(inputs, inputs.begin(), enlarged);
    try {
      program->run(inputs, split.pool(), &observer);
    } catch (const Error&) {
      continue;  // The model does not take such inputs, so nothing is promised for them.
    }
  }
  calibration.merge(observer.ranges());
}

}  // namespace narrowcast::search
