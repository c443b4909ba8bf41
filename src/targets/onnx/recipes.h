#pragma once

#include "narrowcast/conversion.h"
#include "quantize/recipe.h"

namespace narrowcast::targets {

/// The nodes that a row of a recipe table is for.
enum class Nodes : uint8_t {
  kConvolutions,
  /// MatMul and Gemm with a constant matrix, and convolutions that are one for each position.
  kMatrixProducts,
  /// Those of them that are no convolution.
  kLinearLayers,
  /// And those of these whose input cannot grow with the model's, so that a fixed range suits it.
  kNormalizedLinearLayers,
  /// The other convolutions, where their input is a sequence. Its padding must not set a range.
  kSequenceConvolutions,
  /// And where it is a picture or a volume.
  kImageConvolutions,
  /// Every product of activations by weights, and the two of attention.
  kProducts,
  /// Those that have quantize::weight_operands.
  kWithWeights,
  /// Every node that computes with floats, or reads a table of them.
  kAll,
};

struct RecipeRow {
  Nodes nodes;
  quantize::Recipe recipe;
};

/// The recipes that `request` allows for its target, narrowest first. Fails if there are none.
std::vector<RecipeRow> onnx_recipes(const Request& request);

}  // namespace narrowcast::targets
