#pragma once

#include <span>

#include "narrowcast/samples.h"

namespace narrowcast {

/// Carries one model's outputs over to its next sample's inputs, as the samples' Feeding asks.
class Carrier {
 public:
  Carrier(const Samples& samples, const std::vector<Port>& outputs);

  /// `sample` with what has been carried in place of its own. The first keeps its own.
  std::vector<Tensor> feed(std::vector<Tensor> sample) const;
  void keep(std::span<const Tensor> results);

 private:
  struct Link {
    size_t output;
    size_t input;
    Tensor value;
  };

  const std::vector<Port>& inputs_;
  std::vector<Link> links_;
};

}  // namespace narrowcast
