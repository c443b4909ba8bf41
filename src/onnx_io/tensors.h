#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "base/files.h"
#include "narrowcast/tensor.h"
#include "onnx_io/wire.h"

namespace narrowcast::onnx_io {

/// Turns TensorProtos into tensors, mapping each file of external data once.
class TensorReader {
 public:
  TensorReader() = default;
  /// `mapping` is the owner of the file that `raw_data` lies in, if it does.
  TensorReader(std::optional<std::filesystem::path> model_path, RawData raw_data,
               std::shared_ptr<void> mapping)
      : model_path_(std::move(model_path)),
        raw_data_(std::move(raw_data)),
        mapping_(std::move(mapping)) {}
  /// For a model whose initializers of these names hold no data.
  explicit TensorReader(std::map<std::string, Tensor> given) : given_(std::move(given)) {}

  /// Takes the proto's raw data, to avoid a copy.
  Tensor read(onnx::TensorProto& proto);

  /// The model's own file, and the external ones that have been read.
  std::vector<std::string> files() const;
  /// How much has been read from external files.
  int64_t external_bytes() const { return external_bytes_; }

 private:
  Tensor read_external(const onnx::TensorProto& proto, DType dtype, const Shape& shape);
  const MappedFile& external_file(const std::string& location);

  std::optional<std::filesystem::path> model_path_;
  RawData raw_data_;
  std::shared_ptr<void> mapping_;
  std::map<std::string, Tensor> given_;
  std::map<std::string, MappedFile> files_;
  int64_t external_bytes_ = 0;
};

/// A tensor's elements as a file holds them, side by side.
Tensor as_stored(const Tensor& tensor);

/// The element type and the shape.
void write_type(const Tensor& tensor, onnx::TensorProto& proto);

/// `as_numbers` fills the typed fields, which the textual syntax can show, in place of raw data.
void write_tensor(const Tensor& tensor, onnx::TensorProto& proto, bool as_numbers);

}  // namespace narrowcast::onnx_io
