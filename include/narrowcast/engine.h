#pragma once

#include <functional>
#include <span>

#include "narrowcast/model.h"

namespace narrowcast {

/// Runs one model. Inputs and results are in the order of its ports. To say that this model fails
/// on these inputs it throws an Error; any other exception ends the whole job.
using EngineRun = std::function<std::vector<Tensor>(std::span<const Tensor> inputs)>;

/// Another inference engine, such as ONNX Runtime: it loads a model and returns a way to run it.
using Engine = std::function<EngineRun(const Model&)>;

}  // namespace narrowcast
