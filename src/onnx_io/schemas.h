#pragma once

#include "ir/module.h"

namespace onnx {
class NodeProto;
}

// What the ONNX standard allows, as its schemas state it.
namespace narrowcast::onnx_io {

inline constexpr int64_t kOldestOpset = 7;
/// That of ONNX 1.24. A later one is refused, as it may give a known operator another meaning.
inline constexpr int64_t kNewestOpset = 29;

/// Such as "optional(seq(tensor(float)))".
std::string type_string(DType dtype);

bool is_default_domain(std::string_view domain);

/// The operator that `node` names, if models may use it.
std::optional<ir::Op> find_supported(const onnx::NodeProto& node);

/// Fails unless `node` has the operands and attributes that its operator takes in `opset`.
void check_form(const onnx::NodeProto& node, int64_t opset);

/// Fails unless `op` can do without `attribute`.
void check_optional(ir::Op op, const std::string& attribute, int64_t opset);

/// Why `node`, in the form of `opset`, is not valid in that opset, or nothing if it is.
std::optional<std::string> find_misfit(const ir::Module& module, const ir::Node& node,
                                       int64_t opset);

}  // namespace narrowcast::onnx_io
