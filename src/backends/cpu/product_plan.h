#pragma once

#include <vector>

#include "kernels/epilogue.h"
#include "kernels/panels.h"
#include "kernels/rescale.h"

namespace narrowcast::cpu {

/// Widening so few weights in each run would cost more than their bytes do, so it is done once.
inline constexpr int64_t kFewWeights = 128 << 10;

/// The plan of a FusedProduct: a MatMul or a Conv with constant weights, and what follows it.
/// A convolution keeps its attributes on the node.
struct ProductPlan {
  /// The node's operands. Only the first is always there.
  enum Operand : uint8_t { kRows, kZeroPoint, kScale, kResidual, kOperands };

  /// The last part of the epilogue that is in use; only later parts can still be added.
  enum class Stage : uint8_t {
    kSums,
    kScale,
    kBias,
    kFakeQuantize,
    kResidual,
    kActivation,
    kClamp,
    kCodes
  };

  bool convolution = false;
  /// [depth, columns], or for a convolution as ONNX has them.
  Tensor weights;
  /// One for each column. They are multiplied by operand kScale, if there is one.
  std::vector<float> scales;
  std::vector<float> bias;
  /// That of operand kRows. Where rounds_rows(), it comes in fp32 and the kernel rounds it.
  Encoding activations;
  /// Without its pointers.
  kernels::Epilogue epilogue;
  Stage stage = Stage::kScale;
  Stage stage_before_codes = Stage::kScale;
  /// Where scales change along the depth, all that is known of `weights`.
  std::optional<kernels::BlockWeights> blocks;
  /// A convolution's result has its channels as its last axis, and not as its second.
  bool columns_last = false;
  /// For uint8 rows, in place of the epilogue.
  std::optional<kernels::Rescale> rescale;
  kernels::RowConstants before_rounding;

  bool rounds_rows() const { return activations.rounds_by_rows(); }
  int64_t columns() const { return weights.shape()[convolution ? 0 : 1]; }
  bool has_columns_second() const { return convolution && !columns_last; }
};

/// True if uint8 x int8 accumulation is exact for its weights.
bool suits_integer_kernels(const ProductPlan& plan);

}  // namespace narrowcast::cpu
