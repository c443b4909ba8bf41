#include "samples/carrier.h"

#include "base/errors.h"
#include "samples/conform.h"

namespace narrowcast {

Carrier::Carrier(const Samples& samples, const std::vector<Port>& outputs)
    : inputs_(samples.inputs()) {
  require_tensors(outputs, "output");
  for (const auto& [output, input] : samples.feeding().carry) {
    links_.push_back({position_of(output, outputs, "the model has no output"),
                      position_of(input, inputs_, "the model has no input")});
  }
}

std::vector<Tensor> Carrier::feed(std::vector<Tensor> sample) const {
  for (const Link& link : links_) {
    const Port& port = inputs_[link.input];
    if (!link.value) continue;
    if (!port.admits(link.value.shape()) || is_float(link.value.dtype()) != is_float(port.dtype)) {
      refuse_input(link.value, port, ", so that output cannot be carried to it");
    }
    sample[link.input] = link.value.contiguous(port.dtype);
  }
  return sample;
}

void Carrier::keep(std::span<const Tensor> results) {
  for (Link& link : links_) link.value = results[link.output];
}

}  // namespace narrowcast
