#pragma once

#include "ops/builder.h"

// The differences between opsets, for the operators that narrowcast supports.
namespace narrowcast::onnx_io {

/// Emits `node`, which is in the form of `opset`, in its newest form.
void emit_newest(ops::Builder& builder, ir::Node node, int64_t opset);

/// `node` without its bodies, in the form of `opset` as far as it can take that form.
ir::Node in_form_of(const ir::Module& module, const ir::Node& node, int64_t opset);

}  // namespace narrowcast::onnx_io
