#include "samples/conform.h"
#include "samples/idx_samples.h"
#include "samples/stacks.h"
#include "target.h"

void narrowcast::fuzz::read(std::string_view bytes) {
  const Shape shapes[] = {{kDynamic, 1, 2, 3}, {1, 6}, {2, 2, 3}, {kDynamic}};
  for (const Shape& shape : shapes) {
    const std::vector<Port> inputs{{"x", DType::kF32, shape}};
    stacking_of(read_idx_samples(bytes, inputs), inputs);
  }
}
