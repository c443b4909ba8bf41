#pragma once

#include "backends/cpu/weights.h"
#include "ir/module.h"
#include "passes/quantized_weights.h"

// A decoder does the same to every token, except in attention. So it is compiled for one token,
// where every shape is known and the arithmetic on shapes and masks folds away.
namespace narrowcast::language {

/// The plan of a FusedProduct that multiplies a token's row by constant weights.
struct LinearPlan {
  /// The result of the MatMul that it stands for.
  ir::ValueId product = ir::kAbsent;
  /// [depth, columns] with a scale for each column, or in blocks.
  std::variant<cpu::Weights, kernels::BlockWeights> weights;
  std::vector<float> bias;
};

/// The plan of a FusedProduct that looks up a row of a table that is in blocks.
struct LookupPlan {
  passes::QuantizedWeights table;
};

/// The attribute of a Rotate that holds what each element is multiplied by first.
inline constexpr const char* kRotationFactors = "factors";

/// The graph from a token and its position to its logits. Its fused nodes are
/// those two, FusedNorm, FusedChain and cut_attention's. `context` is the most tokens that it may
/// see. Fails, and names the cause, for a model that is no such decoder.
ir::Module token_graph(ir::Module decoder, int64_t context);

}  // namespace narrowcast::language
