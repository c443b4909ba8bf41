#pragma once

#include "ir/module.h"

// The operators that a file may hold besides ONNX's standard ones: ONNX Runtime's own, those of
// ai.onnx.ml, and the experimental ones that ONNX has withdrawn.
namespace narrowcast::onnx_io {

/// The operator that a file names. The default domain is empty.
std::optional<ir::Op> find_operator(std::string_view domain, std::string_view name);

/// The operator that `op`'s name means in a model of `opset`, and the opset that defines it. A few
/// were in use before they became standard.
std::pair<ir::Op, int64_t> meaning_of(ir::Op op, int64_t opset);

/// Fails unless each operand and attribute of `node` is one that its expansion computes. Takes
/// away the attributes that can have only one value.
void fit_listed_form(const ir::Module& module, ir::Node& node);

/// The domain that files give `op`; empty for the default one.
std::string_view domain_name(ir::Op op);

/// Such as "Relu" or "com.microsoft.Attention".
std::string qualified_name(ir::Op op);

}  // namespace narrowcast::onnx_io
