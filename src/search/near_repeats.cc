#include "search/near_repeats.h"

#include <algorithm>
#include <cmath>

namespace narrowcast::search {
namespace {

// Each place counts by its own spread, so that one large column does not decide.
double squared_distance(std::span<const double> a, std::span<const double> b,
                        std::span<const double> spreads) {
  double sum = 0;
  double places = 0;
  for (size_t i = 0; i < spreads.size(); ++i) {
    if (!(spreads[i] > 0)) continue;
    sum += (a[i] - b[i]) * (a[i] - b[i]) / spreads[i];
    ++places;
  }
  return sum / std::max(places, 1.0);
}

}  // namespace

void NearRepeats::add(std::span<const Tensor> sample) {
  // With fewer, samples lie close together by chance.
  constexpr int64_t kFewestElements = 8;
  Sample& added = samples_.emplace_back();
  int64_t elements = 0;
  for (const Tensor& input : sample) {
    Sketch& sketch = added.inputs.emplace_back();
    const Tensor values = input.contiguous(DType::kF64);
    for (int64_t i = 0; i < values.size(); ++i) {
      const double value = values.data<double>()[i];
      uint64_t hash = static_cast<uint64_t>(i) * 0x9E3779B97F4A7C15U;
      hash = (hash ^ (hash >> 32)) * 0xD6E8FEB86659FD93U;
      if (std::isfinite(value)) sketch[i % sketch.size()] += hash >> 63 == 0 ? value : -value;
    }
    for (const int64_t size : input.shape()) added.shapes = (31 * added.shapes) + size;
    elements += input.size();
  }
  if (elements < kFewestElements) added.shapes = samples_.size();
}

// For each input and each place in its sketch, the mean squared distance between two samples.
std::vector<NearRepeats::Sketch> NearRepeats::spreads() const {
  const auto count = static_cast<double>(samples_.size());
  std::vector<Sketch> spreads(samples_.front().inputs.size());
  for (size_t input = 0; input < spreads.size(); ++input) {
    for (size_t i = 0; i < spreads[input].size(); ++i) {
      double mean = 0;
      for (const Sample& sample : samples_) mean += sample.inputs[input][i] / count;
      for (const Sample& sample : samples_)
        spreads[input][i] += 2 * std::pow(sample.inputs[input][i] - mean, 2) / count;
    }
  }
  return spreads;
}

std::vector<size_t> NearRepeats::clusters() const {
  // A tenth of the usual distance, and of their own size: quiet samples are not alike for that.
  constexpr double kNear = 0.1 * 0.1;
  // Looking no further back keeps the time linear.
  constexpr size_t kMostCompared = 2048;
  if (samples_.empty()) return {};
  const std::vector<Sketch> spread = spreads();
  const auto are_near = [&](const Sample& a, const Sample& b) {
    if (a.shapes != b.shapes) return false;
    for (size_t i = 0; i < spread.size(); ++i) {
      const double distance = squared_distance(a.inputs[i], b.inputs[i], spread[i]);
      if (distance > kNear || distance > kNear * squared_distance(a.inputs[i], Sketch{}, spread[i]))
        return false;
    }
    return true;
  };
  std::vector<const Sample*> firsts;
  std::vector<size_t> clusters;
  for (const Sample& sample : samples_) {
    size_t cluster = firsts.size() - std::min(firsts.size(), kMostCompared);
    while (cluster < firsts.size() && !are_near(sample, *firsts[cluster])) ++cluster;
    if (cluster == firsts.size()) firsts.push_back(&sample);
    clusters.push_back(cluster);
  }
  return clusters;
}

}  // namespace narrowcast::search
