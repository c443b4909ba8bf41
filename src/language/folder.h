#pragma once

#include <filesystem>

#include "ir/module.h"
#include "narrowcast/generation.h"

// A language model's folder: model.onnx, its configuration and its tokenizer's files.
namespace narrowcast::language {

struct Configuration {
  /// The most tokens that the model may see.
  int64_t context = 0;
  Tokens stop;
};

/// Fails unless `folder` has one.
std::filesystem::path model_file(const std::filesystem::path& folder);

Configuration read_configuration(const std::filesystem::path& folder);

/// Fails unless save_folder could write `target`: it is not `source`, and is new, empty, or a model
/// that is to be replaced.
void check_folder_writable(const std::filesystem::path& target,
                           const std::filesystem::path& source);

/// Writes `module` with the other files of `source`. Each file is replaced in one step.
void save_folder(const ir::Module& module, const std::filesystem::path& source,
                 const std::filesystem::path& target);

}  // namespace narrowcast::language
