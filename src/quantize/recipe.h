#pragma once

#include <map>

#include "analysis/calibration.h"
#include "formats/encoding.h"
#include "ops/rotation.h"

namespace narrowcast::quantize {

/// What is done to a product's operands, so that rounding costs less. All but the rotation are
/// fitted to the samples.
struct Transforms {
  /// SmoothQuant: the input's outlier channels are moved into the weights.
  bool smoothing = false;
  /// A static range gives up rare extremes for finer steps.
  bool clipping = false;
  /// A convolution's bias makes up for the mean error of its rounded weights.
  bool bias_correction = false;
  /// The mean of each of a matrix product's input channels is moved into the bias.
  bool centring = false;
  /// A matrix product's input and its weights are rotated in blocks: see ops/rotation.h.
  bool rotation = false;
  /// The longest block. Other engines multiply by the whole matrix, so for them it is shorter.
  int64_t longest_rotation = ops::kLongestRotation;

  auto operator<=>(const Transforms&) const = default;

  /// The part that needs no samples.
  Transforms unfitted() const {
    return {.rotation = rotation, .longest_rotation = longest_rotation};
  }
  /// Whether the weights then suit only an input that has been transformed.
  bool changes_weights() const { return smoothing || rotation; }
};

enum class WeightRounding : uint8_t {
  kNearest,
  /// Weights that are rounded later make up for the errors of earlier ones.
  kGptq,
};

/// How one node is narrowed. The default leaves it as it is.
struct Recipe {
  /// The operands that are computed at run time.
  Encoding activations;
  Encoding weights;
  /// A node whose output is a 16-bit float computes in that type.
  Encoding output;
  Transforms transforms;
  WeightRounding rounding = WeightRounding::kNearest;

  auto operator<=>(const Recipe&) const = default;

  bool is_wide() const { return *this == Recipe{}; }
  bool multiplies_narrow() const { return !activations.is_wide(); }
  bool is_quantized() const {
    return activations.is_quantized() || weights.is_quantized() || output.is_quantized();
  }
  /// The same encodings, with no transform and rounding to nearest.
  Recipe plain() const { return {activations, weights, output}; }
  /// Whether it is fitted to the samples beyond their ranges. Users see that as a repair.
  bool is_repaired() const {
    return rounding != WeightRounding::kNearest || transforms != transforms.unfitted();
  }
};

/// A recipe for one node, with the constants that it treats as weights.
struct Assignment {
  Recipe recipe;
  ir::ValueIds weights;

  auto operator<=>(const Assignment&) const = default;
};

/// By analysis::key_of. A node that is not there stays wide.
using Assignments = std::map<ir::ValueId, Assignment>;

}  // namespace narrowcast::quantize
