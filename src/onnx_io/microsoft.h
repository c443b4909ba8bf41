#pragma once

#include "ir/module.h"

// ONNX Runtime's own operators, for which libonnx has no schemas.
namespace narrowcast::onnx_io {

/// The operator of ONNX's or of ONNX Runtime's that a file means. The default domain is empty.
std::optional<ir::Op> find_operator(std::string_view domain, std::string_view name);

/// The opset that defines `op` for a model of `opset`. ONNX Runtime had LayerNormalization first.
int64_t opset_for(ir::Op op, int64_t opset);

/// Fails unless each operand and attribute of `node` is one that its expansion computes.
void check_microsoft_form(const ir::Module& module, const ir::Node& node);

/// The domain that files give `op`; empty for the default one.
std::string_view domain_name(ir::Op op);

/// Such as "Relu" or "com.microsoft.Attention".
std::string qualified_name(ir::Op op);

}  // namespace narrowcast::onnx_io
