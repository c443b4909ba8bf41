#pragma once

#include <tuple>

#include "repairs/weight_rounding.h"
#include "rewrite/rewriter.h"
#include "search/form.h"

namespace narrowcast::search {

inline constexpr int64_t kInt4Block = 32;

repairs::Codes codes_for(Storage storage);

/// The permutation that makes `axis` the first and keeps the others in order.
Dims axis_first(int64_t rank, int64_t axis);

/// `weights` with `axis` first and the others as one: [channels, depth].
Tensor as_rows(const Tensor& weights, int64_t axis);
/// The inverse, to the shape of `like`.
Tensor from_rows(const Tensor& rows, const Tensor& like, int64_t axis);

/// Keeps narrowed weights from one trial plan to the next, and gives each one constant in a module,
/// however many nodes read it. A matrix and its transpose keep sharing their storage. Large ones
/// are paged out, since all their forms together outweigh the model.
class WeightStore {
 public:
  /// Call before writing each new copy of the module.
  void start() { constants_.clear(); }

  ValueId constant(Rewriter& rw, const Tensor& tensor, const std::string& name);

  /// The constant `weights` of the module being written, as a 16-bit float.
  ValueId half(Rewriter& rw, ValueId weights, DType dtype);

  /// What `make` returns, made once for these weights, this form and this `reader`, which is
  /// kAbsent unless the rounding depends on the node that reads them.
  const repairs::RoundedWeights& rounded(const Tensor& weights, int64_t axis, const Form& form,
                                         ValueId reader,
                                         FunctionRef<repairs::RoundedWeights()> make);

 private:
  /// Tells views of storage apart.
  using View = std::tuple<const void*, ir::Ints, ir::Ints>;
  static View view_of(const Tensor& tensor);

  std::map<View, ValueId> constants_;
  std::map<View, Tensor> halves_;
  std::map<std::tuple<View, Form, ValueId>, repairs::RoundedWeights> rounded_;
};

}  // namespace narrowcast::search
