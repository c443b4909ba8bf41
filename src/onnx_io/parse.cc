// From a file, bytes or text to the messages that import reads.
#include <onnx/defs/parser.h>
#include <onnx/onnx_pb.h>

#include "base/errors.h"
#include "onnx_io/import.h"
#include "onnx_io/onnx_io.h"
#include "tensor/paging.h"

namespace narrowcast::onnx_io {
namespace {

ir::Module parse_file(const MappedFile& file, const std::optional<std::filesystem::path>& path) {
  const std::string_view bytes = file.bytes;
  if (bytes.empty()) fail("expected an ONNX model, but the file is empty");
  if (bytes.starts_with("version https://git-lfs")) {
    fail("expected an ONNX model, but this is a Git LFS pointer; run `git lfs pull` to fetch it");
  }
  onnx::ModelProto proto;
  RawData weights;
  if (std::ssize(bytes) > kLargestFile || !parse_around_weights(bytes, proto, weights) ||
      !proto.has_graph()) {
    constexpr char kIrVersionTag = 0x08;  // The field that writers put first.
    if (bytes[0] != kIrVersionTag) fail("expected an ONNX model, but this is another kind of file");
    fail("this ONNX model is truncated or damaged, or its subgraphs are nested over 30 deep");
  }
  return import_model(proto, TensorReader(path, std::move(weights), file.owner));
}

}  // namespace

ir::Module load(const std::filesystem::path& path) {
  const MappedFile file = map_file(path);
  allow_release(file);
  return with_context(printable(path.string()), [&] { return parse_file(file, path); });
}

ir::Module parse(std::string_view bytes) { return parse_file({.bytes = bytes}, {}); }

ir::Module parse_text(const std::string& text) {
  onnx::ModelProto proto;
  const auto status = onnx::OnnxParser::Parse(proto, text.c_str());
  if (!status.IsOK()) fail("{}", printable(status.ErrorMessage()));
  return import_model(proto, TensorReader());
}

std::pair<std::string, Tensor> parse_tensor(std::string_view bytes) {
  onnx::TensorProto proto;
  if (!proto.ParseFromString(bytes)) fail("expected a serialised ONNX tensor");
  return {proto.name(), TensorReader().read(proto)};
}

}  // namespace narrowcast::onnx_io
