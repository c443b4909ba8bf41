#pragma once

#include "narrowcast/convert.h"
#include "narrowcast/generation.h"

// Converting and verifying the folders that a Generator runs. `texts` are real texts, as the
// model's tokenizer encodes them. An empty Judging::metric is the KL divergence here.
namespace narrowcast {

/// Like parse_metric, but the L2 error too is a function, and so not empty.
Metric parse_language_metric(std::string_view name);

/// Fails unless a language model could be saved as `folder`: it is new, empty, or an earlier
/// result.
void check_language_output(const std::filesystem::path& folder);

/// Gives each tensor of weights as few bits, from 4 to 8, as the budget allows. The result is saved
/// as a folder.
Conversion convert_language_model(const std::filesystem::path& folder,
                                  std::span<const Tokens> texts, const Request& request = {},
                                  const Judging& judging = {});

/// The strict error is that of the file as it is written, and the fast one that of a Generator.
/// The default budget is the one that `narrowed` was converted for.
Verdict verify_language_model(const std::filesystem::path& original,
                              const std::filesystem::path& narrowed, std::span<const Tokens> texts,
                              const Judging& judging = {});

}  // namespace narrowcast
