#pragma once

#include "support.h"

namespace narrowcast::repairs {

using Inputs = std::vector<Tensor>;

/// An fp32 tensor.
Tensor floats(const Shape& shape, const std::vector<float>& values);

/// Whether a fault shows in the result, or is an overflow that a later node happens to undo.
enum class Harm : uint8_t { kShows, kHidden };

/// Passes if, calibrated on `inputs`, the graph `before` becomes `after`; its precise result stays
/// the same; no value of `after` overflows; and in strict fp16, `after` is within 1%, while
/// `before` is more than 5% off unless its harm is hidden.
testing::AssertionResult cures(const std::string& before, const std::string& after,
                               const Inputs& inputs, Harm harm = Harm::kShows);

/// Passes if, calibrated on `inputs`, `graph` is neither changed nor reported as changed.
testing::AssertionResult leaves(const std::string& graph, const Inputs& inputs,
                                DType narrow = DType::kF16);

}  // namespace narrowcast::repairs
