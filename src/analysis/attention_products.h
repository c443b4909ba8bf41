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

/// By its result: each MatMul of a pair that has a Softmax between them, and only scales and masks
/// beside that.
std::map<ir::ValueId, AttentionProduct> find_attention_products(const ir::Module& module);

}  // namespace narrowcast::analysis
