#include "quantize/weight_store.h"

#include "quantize/weight_layout.h"
#include "tensor/paging.h"
#include "tensor/views.h"

namespace narrowcast::quantize {

Tensor WeightStore::half(const Tensor& weights, DType dtype) {
  const Dims order = memory_order(weights);
  const Tensor as_stored = permuted(weights, order);
  Tensor& narrow = halves_[{view_key(as_stored), dtype}];
  if (!narrow) {
    narrow = paged_out(as_stored.contiguous(dtype));
    release_pages(as_stored);
  }
  return permuted(narrow, inverse_permutation(order));
}

const RoundedWeights& WeightStore::rounded(const Tensor& weights, int64_t axis,
                                           const Recipe& recipe, ir::ValueId reader,
                                           FunctionRef<RoundedWeights()> make) {
  const ViewKey view = view_key(permuted(weights, axis_first(weights.rank(), axis)));
  const Recipe what_matters = reader == ir::kAbsent
                                  ? Recipe{.weights = recipe.weights,
                                           .transforms = {.rotation = recipe.transforms.rotation},
                                           .rounding = recipe.rounding}
                                  : recipe;
  RoundedWeights& entry = rounded_[{view, what_matters, reader}];
  if (!entry.codes) {
    const RoundedWeights made = make();
    entry = {paged_out(made.codes), paged_out(made.scales)};
    release_pages(weights);
  }
  return entry;
}

}  // namespace narrowcast::quantize
