#pragma once

#include "ops/builder.h"

// The differences between opsets, for the operators that narrowcast supports.
namespace narrowcast::onnx_io {

/// Drops the absent operands at the end, but for a Loop's first two, which a file must list.
void trim_inputs(ir::Node& node);

/// Emits `node`, which is in the form of `opset`, in its newest form.
void emit_newest(ops::Builder& builder, ir::Node node, int64_t opset);

/// `node` without its bodies, in the form of `opset` as far as it can take that form.
ir::Node in_form_of(const ir::Module& module, const ir::Node& node, int64_t opset);

}  // namespace narrowcast::onnx_io
