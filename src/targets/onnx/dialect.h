#pragma once

#include "narrowcast/conversion.h"
#include "runtime/cost_model.h"

namespace narrowcast::targets {

/// What else must be rounded for an engine to run a product with fixed ranges in integers.
enum class Requantizing : uint8_t {
  /// A residual stream, where it is added to a convolution's result.
  kResiduals,
  /// And that result too.
  kSums,
  /// Each convolution's result, and the nodes between it and the next one.
  kConvolutions,
  /// And each matrix product's.
  kProducts,
};

/// How one engine wants standard ONNX, beyond the recipes in its table.
struct Dialect {
  Requantizing requantizing = Requantizing::kSums;
  /// Weights in blocks are a DequantizeLinear along a MatMul's depth, which it keeps packed.
  bool packs_blocks = false;
  /// See biases.h.
  bool arranges_biases = false;
  /// Codes may meet no operator but QuantizeLinear and DequantizeLinear.
  bool only_qdq = false;
  /// It refuses a bias in int32.
  bool has_float_bias = false;
  /// It computes all floats in fp16, whatever their type.
  bool computes_in_fp16 = false;
  /// And a graph with no branch or loop.
  bool needs_fixed_shapes = false;
  /// Between codes it gets a Tanh wrong, and loses a Clip's lower bound unless that is zero.
  bool mistakes_activations = false;
  /// Null where nothing is known of its speed.
  runtime::CostModel cost_model = nullptr;
};

const Dialect& dialect_of(TargetId target);

}  // namespace narrowcast::targets
