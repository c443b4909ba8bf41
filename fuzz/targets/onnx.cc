#include <numeric>

#include "base/errors.h"
#include "narrowcast/session.h"
#include "target.h"

namespace narrowcast::fuzz {
namespace {

// Small numbers, which pass for sizes, axes and indices more often than not.
Tensor input_for(const Port& port) {
  Shape shape = port.shape.value_or(Shape{2, 3});
  std::ranges::replace(shape, kDynamic, 2);
  if (shape.elements() > 4096) fail("the input is too large to be worth a run");
  std::vector<int64_t> values(shape.elements());
  std::iota(values.begin(), values.end(), 1);
  for (int64_t& value : values) value %= 3;
  return Tensor::of(shape, values).contiguous(port.dtype);
}

}  // namespace

void read(std::string_view bytes) {
  const Model model = Model::from_bytes(bytes);
  model.to_bytes();
  std::vector<Tensor> inputs(model.inputs().size());
  std::ranges::transform(model.inputs(), inputs.begin(), input_for);
  // One mode for each input, as an Error in one would hide the others.
  constexpr Mode kModes[] = {Mode::kFast, Mode::kStrict, Mode::kFast, Mode::kPrecise};
  const Mode mode = kModes[std::hash<std::string_view>()(bytes) % std::size(kModes)];
  Session(model, {mode, 1}).run(inputs);
}

}  // namespace narrowcast::fuzz
