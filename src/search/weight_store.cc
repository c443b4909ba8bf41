#include "search/weight_store.h"

#include "tensor/paging.h"
#include "tensor/views.h"

namespace narrowcast::search {

Dims axis_first(int64_t rank, int64_t axis) {
  return Dims{axis} + Dims::range(0, rank).without(axis);
}

repairs::Codes codes_for(Storage storage) {
  switch (storage) {
    case Storage::kInt7:
      return {DType::kI8, 64};
    case Storage::kUint8:
      return {DType::kU8, 127, 128};
    case Storage::kFp8:
      return {DType::kF8, 448};
    case Storage::kInt4:
      return {DType::kI4, 7, 0, kInt4Block};
    default:
      return {DType::kI8, 127};
  }
}

Tensor as_rows(const Tensor& weights, int64_t axis) {
  const int64_t channels = weights.shape()[axis];
  return reshaped(permuted(weights, axis_first(weights.rank(), axis)),
                  {channels, weights.size() / channels});
}

Tensor from_rows(const Tensor& rows, const Tensor& like, int64_t axis) {
  const Dims order = axis_first(like.rank(), axis);
  return permuted(reshaped(rows, permuted(like.shape(), order)), inverse_permutation(order));
}

WeightStore::View WeightStore::view_of(const Tensor& tensor) {
  return {tensor.data(),
          {tensor.shape().begin(), tensor.shape().end()},
          {tensor.strides().begin(), tensor.strides().end()}};
}

ValueId WeightStore::constant(Rewriter& rw, const Tensor& tensor, const std::string& name) {
  const auto [entry, is_new] = constants_.try_emplace(view_of(tensor));
  if (is_new) entry->second = rw.constant(tensor, name);
  return entry->second;
}

ValueId WeightStore::half(Rewriter& rw, ValueId weights, DType dtype) {
  const ir::Value& value = rw.module().values[weights];
  const Dims order = memory_order(value.constant);
  const Tensor as_stored = permuted(value.constant, order);
  Tensor& narrow = halves_[view_of(as_stored)];
  if (!narrow) {
    narrow = paged_out(as_stored.contiguous(dtype));
    release_pages(as_stored);
  }
  return constant(rw, permuted(narrow, inverse_permutation(order)), value.name);
}

const repairs::RoundedWeights& WeightStore::rounded(const Tensor& weights, int64_t axis,
                                                    const Form& form, ValueId reader,
                                                    FunctionRef<repairs::RoundedWeights()> make) {
  const Form of_weights{.weights = form.weights, .fitted = form.fitted, .smoothed = form.smoothed};
  const View view = view_of(permuted(weights, axis_first(weights.rank(), axis)));
  repairs::RoundedWeights& entry = rounded_[{view, reader == kAbsent ? of_weights : form, reader}];
  if (!entry.codes) {
    const repairs::RoundedWeights made = make();
    entry = {paged_out(made.codes), paged_out(made.scales)};
    release_pages(weights);
  }
  return entry;
}

}  // namespace narrowcast::search
