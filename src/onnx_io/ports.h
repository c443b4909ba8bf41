#pragma once

#include "narrowcast/port.h"

namespace onnx {
class TypeProto;
}

namespace narrowcast::onnx_io {

/// Its element type is kNone if the file leaves that out.
Port read_port(const std::string& name, const onnx::TypeProto& type);

}  // namespace narrowcast::onnx_io
