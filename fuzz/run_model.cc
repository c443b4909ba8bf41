#include "run_model.h"

#include <random>

#include "base/errors.h"
#include "narrowcast/session.h"

namespace narrowcast::fuzz {
namespace {

// Mostly small numbers, which pass for sizes, axes and indices.
Tensor input_for(const Port& port, std::minstd_rand& random) {
  Shape shape = port.shape.value_or(Shape{2, 3});
  std::ranges::replace(shape, kDynamic, random() % 4);
  if (shape.elements() > 4096) fail("the input is too large to be worth a run");
  constexpr double kValues[] = {1, 2, 0, 3, -1, 0.5, -7, 1e9, -1e30, INFINITY, NAN};
  const size_t choices = random() % 4 == 0 ? std::size(kValues) : 1 + (random() % 4);
  std::vector<double> values(shape.elements());
  for (double& value : values) value = kValues[random() % choices];
  const Tensor tensor = Tensor::of(shape, values).contiguous(element_of(port.dtype));
  return is_sequence(port.dtype) ? Tensor::sequence(tensor.dtype(), {tensor, tensor}) : tensor;
}

}  // namespace

void run_model(const Model& model, size_t seed) {
  std::minstd_rand random(seed);
  constexpr Mode kModes[] = {Mode::kFast, Mode::kStrict, Mode::kFast, Mode::kPrecise};
  const Session session(model, {kModes[random() % std::size(kModes)], 1});
  std::vector<Tensor> inputs;
  for (const Port& port : model.inputs()) inputs.push_back(input_for(port, random));
  session.run(inputs);
}

}  // namespace narrowcast::fuzz
