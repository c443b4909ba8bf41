#pragma once

#include "ir/module.h"
#include "narrowcast/conversion.h"

namespace narrowcast::language {

/// Weights that get one width. Tied embeddings have both a product and a lookup.
struct Matrix {
  /// [outputs, inputs], in any float type.
  Tensor weights;
  /// The results of the MatMul and of the Gather that read them.
  ir::ValueId product = ir::kAbsent;
  ir::ValueId lookup = ir::kAbsent;
  /// Matrices that multiply the same rows are one group, and share its transform.
  size_t group = 0;

  int64_t outputs() const { return weights.shape()[0]; }
  int64_t inputs() const { return weights.shape()[1]; }
};

/// A language model with its weights laid bare.
struct Matrices {
  /// The same model, computing in fp32, with a MatMul for each product.
  ir::Module module;
  std::vector<Matrix> all;
  size_t groups = 0;
  /// The one that gives the logits, unless the user keeps it wide.
  std::optional<size_t> head;
  std::vector<WideNode> kept;
  /// Of all matrices, those that are kept too.
  int64_t weights = 0;

  /// Fails if there are no float weights to narrow.
  Matrices(ir::Module original, const Request& request);
};

}  // namespace narrowcast::language
