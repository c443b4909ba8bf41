#pragma once

#include <array>
#include <span>
#include <vector>

#include "narrowcast/tensor.h"

namespace narrowcast::search {

/// Finds samples that are nearly the same, such as a camera's frames of a still scene. Together
/// they tell no more than one, and one that is held out would not be new.
class NearRepeats {
 public:
  void add(std::span<const Tensor> sample);

  /// For each sample, the number of its cluster, in order of first appearance.
  std::vector<size_t> clusters() const;

 private:
  /// A random projection of one input, which keeps distances roughly.
  using Sketch = std::array<double, 32>;

  struct Sample {
    std::vector<Sketch> inputs;
    size_t shapes = 0;
  };

  std::vector<Sketch> spreads() const;

  std::vector<Sample> samples_;
};

}  // namespace narrowcast::search
