#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ir/module.h"

// ONNX files in and out. Whatever a file's opset, the module holds each operator in its newest
// form; export picks the lowest opset that holds the module and is not below the original's.
namespace narrowcast::onnx_io {

ir::Module load(const std::filesystem::path& path);

ir::Module parse(std::string_view bytes);

/// The most that protobuf reads as one message.
inline constexpr int64_t kLargestFile = INT32_MAX;

std::string serialize(const ir::Module& module);

/// Replaces `path` in one step. If the module takes more than `largest_file`, its weights go into a
/// new file beside it. The earlier model's is then removed, unless it is one of `sources`.
void save(const ir::Module& module, const std::filesystem::path& path,
          std::span<const std::filesystem::path> sources, int64_t largest_file = kLargestFile);

/// The module as it would be after saving and loading, with its weights shared, and its size as one
/// file.
std::pair<ir::Module, int64_t> read_back(const ir::Module& module);

/// ONNX's textual syntax. Constants of more than `most_elements` are shown without their values,
/// and such a text cannot be parsed back.
std::string to_text(const ir::Module& module, int64_t most_elements = INT64_MAX);
ir::Module parse_text(const std::string& text);

/// Reads a serialised TensorProto, as in ONNX's test data sets. The name may be empty.
std::pair<std::string, Tensor> parse_tensor(std::string_view bytes);

/// The size of a tensor's elements in a file.
int64_t stored_bytes(DType dtype, const Shape& shape);

/// True if the standard lets operand `index` of `op` have `dtype`, in an opset that a module
/// imported at `opset` may be exported to.
bool admits(ir::Op op, size_t index, DType dtype, int64_t opset);

}  // namespace narrowcast::onnx_io
