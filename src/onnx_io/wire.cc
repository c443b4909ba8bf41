#include "onnx_io/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

#include "base/function_ref.h"

namespace narrowcast::onnx_io {
namespace {

using google::protobuf::internal::WireFormatLite;

// Merges all fields into `message` but those of number `field`, whose contents go to `take`.
bool merge_all_but(std::string_view bytes, google::protobuf::MessageLite& message, int field,
                   FunctionRef<bool(std::string_view)> take) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  const uint32_t wanted = WireFormatLite::MakeTag(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
  size_t merged = 0;
  for (size_t start = 0; start < bytes.size(); start = stream.CurrentPosition()) {
    const uint32_t tag = stream.ReadTag();
    if (tag != wanted) {
      if (!WireFormatLite::SkipField(&stream, tag)) return false;
      continue;
    }
    int length = 0;
    if (!stream.ReadVarintSizeAsInt(&length) || !stream.Skip(length) ||
        !message.MergeFromString(bytes.substr(merged, start - merged))) {
      return false;
    }
    merged = stream.CurrentPosition();
    if (!take(bytes.substr(merged - length, length))) return false;
  }
  return message.MergeFromString(bytes.substr(merged));
}

}  // namespace

bool parse_around_weights(std::string_view bytes, onnx::ModelProto& model, RawData& weights) {
  const auto take_tensor = [&](std::string_view tensor) {
    onnx::TensorProto* proto = model.mutable_graph()->add_initializer();
    return merge_all_but(tensor, *proto, onnx::TensorProto::kRawDataFieldNumber,
                         [&](std::string_view data) {
                           weights[proto] = data;
                           return true;
                         });
  };
  return merge_all_but(
      bytes, model, onnx::ModelProto::kGraphFieldNumber, [&](std::string_view graph) {
        return merge_all_but(graph, *model.mutable_graph(),
                             onnx::GraphProto::kInitializerFieldNumber, take_tensor);
      });
}

}  // namespace narrowcast::onnx_io
