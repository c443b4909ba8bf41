#pragma once

#include <map>

#include "ir/module.h"

namespace narrowcast::analysis {

enum class AttentionProduct : uint8_t {
  /// Of the queries and the keys.
  kScores,
  /// Of the weights that the softmax makes, and the values.
  kValues,
};

/// By their results.
using AttentionProducts = std::map<ir::ValueId, AttentionProduct>;

/// Each MatMul of a pair that has a Softmax between them, and only scales and masks
/// beside that.
AttentionProducts find_attention_products(const ir::Module& module);

}  // namespace narrowcast::analysis
