#include "samples/links.h"

#include "samples/conform.h"

namespace narrowcast {

runtime::Links links_of(const Samples& samples, const std::vector<Port>& outputs) {
  require_tensors(outputs, "output");
  runtime::Links links;
  for (const auto& [output, input] : samples.feeding().carry) {
    const size_t from = position_of(output, outputs, "the model has no output");
    const size_t to = position_of(input, samples.inputs(), "the model has no input");
    links.push_back({from, to, samples.inputs()[to]});
  }
  return links;
}

}  // namespace narrowcast
