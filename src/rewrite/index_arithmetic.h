#pragma once

#include <vector>

#include "ir/module.h"

namespace narrowcast {

/// Whether `node` turns that operand into a size, an index, a position or a pattern of bits.
bool is_position(const ir::Node& node, size_t input);

/// Marks the float values from which a shape, an index or a position is computed. Their declared
/// type is part of the model's meaning: 10 * 0.7f is 7 in fp32, and 6.99 in FP64. Marking stops at
/// the nearest product upstream, so the network's own layers are not included.
std::vector<bool> find_index_arithmetic(const ir::Module& module);

}  // namespace narrowcast
