#pragma once

#include "quantize/constant_pool.h"
#include "quantize/recipe.h"
#include "quantize/weight_rounding.h"

namespace narrowcast::quantize {

/// Keeps narrowed weights from one trial plan to the next. A matrix and its transpose keep sharing
/// their storage. Large ones are paged out, since all their encodings together outweigh the model.
class WeightStore {
 public:
  /// `weights` as a 16-bit float.
  Tensor half(const Tensor& weights, DType dtype);

  /// What `make` returns, made once for these weights, this recipe and this `reader`, which is
  /// kAbsent unless the rounding depends on the node that reads them.
  const RoundedWeights& rounded(const Tensor& weights, int64_t axis, const Recipe& recipe,
                                ir::ValueId reader, FunctionRef<RoundedWeights()> make);

 private:
  std::map<std::pair<ViewKey, DType>, Tensor> halves_;
  std::map<std::tuple<ViewKey, Recipe, ir::ValueId>, RoundedWeights> rounded_;
};

}  // namespace narrowcast::quantize
