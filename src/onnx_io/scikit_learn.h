#pragma once

#include "ops/builder.h"

namespace onnx {
class ModelProto;
}

// What import does for the operators of ai.onnx.ml, in which scikit-learn's models are written.
namespace narrowcast::onnx_io {

inline constexpr std::string_view kMlDomain = "ai.onnx.ml";

/// Fails if a model of that domain holds maps or strings, and says how to export it without them.
void refuse_maps_and_text(const onnx::ModelProto& model);

/// Emits `node`. Where its result is fp32 whatever the operands are, Casts around it say so, and
/// the node itself then computes in its operands' type, like any other.
void emit_ml(ops::Builder& builder, ir::Node node);

}  // namespace narrowcast::onnx_io
