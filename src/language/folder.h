#pragma once

#include <filesystem>
#include <map>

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

/// The contents of those beside the model, by name.
using OtherFiles = std::map<std::string, std::string>;
OtherFiles read_other_files(const std::filesystem::path& folder);

/// Fails unless `folder` is new, empty, or holds an earlier conversion's result.
void check_folder_writable(const std::filesystem::path& folder);

/// Each file is replaced in one step.
void save_folder(const ir::Module& module, const OtherFiles& others,
                 const std::filesystem::path& folder);

}  // namespace narrowcast::language
