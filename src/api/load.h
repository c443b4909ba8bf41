#pragma once

#include "narrowcast/model.h"
#include "narrowcast/tosa_level.h"

namespace narrowcast {

/// Model::load for a file that must be TOSA, and stay within `level`.
Model load_tosa(const std::filesystem::path& path, TosaLevel level);

/// Fails for a TOSA model, which cannot be written as ONNX.
void refuse_tosa(const Model& model, std::string_view action);

}  // namespace narrowcast
