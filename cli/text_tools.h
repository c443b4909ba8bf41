#pragma once

#include "narrowcast/generator.h"

namespace narrowcast::cli {

/// What the commands need of libraries for text. The Python package gives them, and the native
/// program has none.
struct TextTools {
  std::function<Tokenizer(const std::filesystem::path& folder)> open_tokenizer;
  /// The samples in a text file, as the tokenizer in `folder` encodes them.
  std::function<std::vector<Tokens>(const std::filesystem::path& folder,
                                    const std::filesystem::path& file)>
      read_texts;
};

}  // namespace narrowcast::cli
