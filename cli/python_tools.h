#pragma once

#include "narrowcast/conversion.h"
#include "narrowcast/engine.h"
#include "narrowcast/generator.h"

namespace narrowcast::cli {

/// A model from the Hugging Face hub, as an ONNX file or a language model's folder.
struct Exported {
  std::string model;
  /// Samples that narrowcast reads, if any were given.
  std::optional<std::string> data;
  /// The user's files that they were made from.
  std::vector<std::filesystem::path> sources;
  std::vector<std::string> warnings;
};

/// What the commands need of Python's libraries. The Python package gives them, and the native
/// program has none.
struct PythonTools {
  std::function<Tokenizer(const std::filesystem::path& folder)> open_tokenizer;
  /// The samples in a text file, as the tokenizer in `folder` encodes them.
  std::function<std::vector<Tokens>(const std::filesystem::path& folder,
                                    const std::filesystem::path& file)>
      read_texts;
  /// The engine of a target, under each of its settings.
  std::function<std::vector<Engine>(TargetId target, int threads)> open_engines;
  /// Nothing unless `model` is a hub id or a folder of that layout. The files last as long as the
  /// process. Texts get the length that `narrowed` takes, if that is fixed.
  std::function<std::optional<Exported>(const std::filesystem::path& model,
                                        const std::optional<std::filesystem::path>& data,
                                        const std::optional<std::string>& task, TargetId target,
                                        const std::optional<std::filesystem::path>& narrowed)>
      export_model;
};

}  // namespace narrowcast::cli
