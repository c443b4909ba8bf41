#pragma once

#include <string>
#include <string_view>

#include "narrowcast/bench.h"
#include "narrowcast/convert.h"
#include "narrowcast/explain.h"
#include "narrowcast/generation.h"
#include "narrowcast/kernel_check.h"
#include "narrowcast/tosa.h"
#include "narrowcast/verify.h"

// Results as short text for people, and as one JSON object for programs. docs/commands.md lists
// the JSON fields.
namespace narrowcast {

std::string to_text(const Conversion& conversion);
std::string to_text(const Verdict& verdict);
std::string to_text(const Compliance& compliance);
std::string to_text(const Explanation& explanation);
std::string to_text(const Benchmark& benchmark);
std::string to_text(const ModelSummary& summary);
/// One problem's lines, and the summary line.
std::string to_text(const KernelResult& result, const KernelCheck& check);
std::string to_text(const KernelCheck& check);
/// What a model wrote, with question marks for the control characters that could act on a terminal.
std::string as_plain_text(std::string text);

std::string to_json(const Conversion& conversion);
std::string to_json(const Verdict& verdict);
std::string to_json(const Compliance& compliance);
std::string to_json(const Explanation& explanation);
std::string to_json(const Benchmark& benchmark);
std::string to_json(const ModelSummary& summary);
std::string to_json(const KernelCheck& check);
std::string to_json(const GenerationCounts& counts);
std::string to_json(const Answer& answer);
/// {key: names}.
std::string to_json(const std::string& key, const std::vector<std::string>& names);

/// One page that needs no other file and no network. `title` is the model's file name.
std::string to_html(const Explanation& explanation, std::string_view title);
/// Replaces `path` with that page, atomically.
void save_html(const Explanation& explanation, std::string_view title,
               const std::filesystem::path& path);

}  // namespace narrowcast
