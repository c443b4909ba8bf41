#pragma once

#include <functional>
#include <span>

#include "narrowcast/model.h"

namespace narrowcast {

/// Runs one model. Inputs and results are in the order of its ports. To say that this model fails
/// on these inputs it throws an Error; any other exception ends the whole job.
using EngineRun = std::function<std::vector<Tensor>(std::span<const Tensor> inputs)>;

/// Another inference engine, such as ONNX Runtime, with its settings.
struct Engine {
  /// For summaries: "ONNX Runtime 1.32.0".
  std::string name;
  /// Throws an Error if it refuses the model.
  std::function<EngineRun(const Model&)> load;
};

}  // namespace narrowcast
