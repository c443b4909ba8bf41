#include "samples/conform.h"
#include "samples/numpy_files.h"
#include "samples/stacks.h"
#include "target.h"

void narrowcast::fuzz::read(std::string_view bytes) {
  NpzReader archive({bytes, nullptr});
  NamedTensors arrays;
  for (const auto& [key, index] : archive.members()) arrays[key] = archive.spool(key).decoded();
  const std::vector<Port> inputs{{"x", DType::kF32, Shape{kDynamic, 3}}, {"ids", DType::kI64}};
  stacking_of(arrays, inputs);
  conform(arrays, inputs);
}
