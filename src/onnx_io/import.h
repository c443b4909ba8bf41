#pragma once

#include "ir/module.h"
#include "onnx_io/tensors.h"

namespace onnx {
class ModelProto;
}

namespace narrowcast::onnx_io {

/// Takes the proto's raw data.
ir::Module import_model(onnx::ModelProto& proto, TensorReader tensors);

}  // namespace narrowcast::onnx_io
