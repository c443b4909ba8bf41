#pragma once

#include <cstdint>
#include <string_view>

namespace onnx {
class OpSchema;
}

// The schemas of ONNX 1.23 and 1.24, which the libonnx that is linked does not have.
namespace narrowcast::onnx_io {

/// The schema of `op` in `opset`, whether from those releases or from libonnx. Null if it has none.
const onnx::OpSchema* find_schema(std::string_view op, int64_t opset);

}  // namespace narrowcast::onnx_io
