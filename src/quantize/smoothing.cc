#include "quantize/smoothing.h"

#include <cmath>

#include "tensor/views.h"

namespace narrowcast::quantize {
namespace {

// Calls `visit(output channel, input channel, weight)` for each weight of contiguous filters.
template <class Visit>
void for_each_weight(const Tensor& filters, const Visit& visit) {
  const Shape& shape = filters.shape();
  auto* weight = filters.mutable_data<float>();
  for (int64_t output = 0; output < shape[0] * shape[1]; ++output) {
    const int64_t first_input = output / shape[1] * shape[2];
    for (int64_t input = first_input; input < first_input + shape[2]; ++input) {
      for (int64_t tap = 0; tap < shape[3]; ++tap) visit(output, input, *weight++);
    }
  }
}

// In proportion to the squared error that rounding the input and the weights adds to the results.
double expected_error(const analysis::ChannelRanges& channels, std::span<const Tensor> filters,
                      const std::vector<float>& factors) {
  double peak = 0;
  std::vector<double> energy(factors.size());
  for (size_t c = 0; c < factors.size(); ++c) {
    peak = std::max(peak, channels.peaks[c] / factors[c]);
    energy[c] = channels.squares[c] / channels.count / factors[c] / factors[c];
  }
  double error = 0;
  for (const Tensor& filter : filters) {
    // For each output: its largest weight, the squares of its weights, and of its inputs.
    std::vector<std::array<double, 3>> outputs(filter.shape()[0] * filter.shape()[1]);
    for_each_weight(filter, [&](int64_t output, int64_t input, float weight) {
      const double scaled = weight * factors[input];
      auto& [largest, weights, inputs] = outputs[output];
      largest = std::max(largest, std::abs(scaled));
      weights += scaled * scaled;
      inputs += energy[input];
    });
    for (const auto& [largest, weights, inputs] : outputs) {
      error += (peak * peak * weights) + (largest * largest * inputs);
    }
  }
  return error;
}

// A channel that the samples left quiet may not be on the next. So none counts as less than a share
// of the median, which is large where few `rows` were seen. Returns the median, or zero.
double raise_quiet_channels(std::vector<double>& sizes, double least_share,
                            double rows = INFINITY) {
  std::vector<double> live;
  std::ranges::copy_if(sizes, std::back_inserter(live), [](double x) { return x > 0; });
  if (live.empty()) return 0;
  const auto median = live.begin() + (std::ssize(live) / 2);
  std::ranges::nth_element(live, median);
  const double least = *median * std::clamp(2 / rows, least_share, 1.0);
  for (double& size : sizes) size = std::max(size, least);
  return *median;
}

}  // namespace

Tensor as_filters(const ir::Module& module, const ir::Node& product) {
  Tensor weights = *module.constant(product.inputs[1]);
  if (product.op != ir::Op::Conv && !product.attributes.flag("transB"))
    weights = permuted(weights, {1, 0});
  const Shape& shape = weights.shape();
  const int64_t groups = product.attributes.integer("group", 1);
  return reshaped(weights.contiguous(DType::kF32),
                  {groups, shape[0] / groups, shape[1], shape.from(2).elements()});
}

std::vector<float> smoothing_factors(const analysis::ChannelRanges& channels,
                                     std::span<const Tensor> filters) {
  constexpr double kMostSpread = 1000;
  const size_t count = channels.peaks.size();
  std::vector<double> weight_peaks(count);
  for (const Tensor& filter : filters) {
    for_each_weight(filter, [&](int64_t, int64_t input, float weight) {
      weight_peaks[input] = std::max<double>(weight_peaks[input], std::abs(weight));
    });
  }
  const double top = std::ranges::max(channels.peaks);
  const double top_weight = std::ranges::max(weight_peaks);
  std::vector<float> best(count, 1);
  if (top == 0 || top_weight == 0) return best;
  std::vector<double> peaks = channels.peaks;
  raise_quiet_channels(peaks, 0, channels.count);
  double least_error = expected_error(channels, filters, best);
  for (const double strength : {0.25, 0.4, 0.55, 0.7, 0.85, 1.0}) {
    std::vector<float> factors(count);
    for (size_t c = 0; c < count; ++c) {
      const double input = channels.peaks[c] > 0 ? std::max(peaks[c] / top, 1 / kMostSpread) : 1;
      const double weight = std::max(weight_peaks[c] / top_weight, 1 / kMostSpread);
      factors[c] = static_cast<float>(std::pow(input, strength) / std::pow(weight, 1 - strength));
    }
    if (const double error = expected_error(channels, filters, factors); error < least_error) {
      least_error = error;
      best = std::move(factors);
    }
  }
  return best;
}

std::vector<float> balancing_factors(const analysis::ChannelRanges& channels,
                                     std::span<const Tensor> filters, bool centred) {
  const size_t count = channels.peaks.size();
  std::vector<double> inputs = channels.squares;
  for (size_t c = 0; centred && c < count; ++c)
    inputs[c] -= channels.sums[c] * channels.sums[c] / channels.count;
  std::vector<double> weights(count);
  for (const Tensor& filter : filters) {
    for_each_weight(filter, [&](int64_t, int64_t input, double w) { weights[input] += w * w; });
  }
  constexpr double kLeastEnergy = 0.01;
  const double typical_input = raise_quiet_channels(inputs, kLeastEnergy, channels.count);
  const double typical_weight = raise_quiet_channels(weights, kLeastEnergy);
  std::vector<float> factors(count, 1);
  for (size_t c = 0; c < count && typical_input > 0 && typical_weight > 0; ++c) {
    factors[c] = static_cast<float>(
        std::pow(inputs[c] / typical_input / (weights[c] / typical_weight), 0.25));
  }
  return factors;
}

Tensor scale_inputs(const Tensor& filters, std::span<const float> factors) {
  Tensor scaled = filters.clone();
  for_each_weight(scaled, [&](int64_t, int64_t input, float& weight) { weight *= factors[input]; });
  return scaled;
}

}  // namespace narrowcast::quantize
