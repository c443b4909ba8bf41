#pragma once

#include <map>
#include <string_view>

namespace onnx {
class ModelProto;
class TensorProto;
}  // namespace onnx

namespace narrowcast::onnx_io {

using RawData = std::map<const onnx::TensorProto*, std::string_view>;

/// Parses as protobuf would, but leaves the raw data of the main graph's initializers in `bytes`,
/// and notes where. Protobuf would copy it into strings, slowly, and all before any is used.
bool parse_around_weights(std::string_view bytes, onnx::ModelProto& model, RawData& weights);

}  // namespace narrowcast::onnx_io
