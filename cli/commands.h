#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "python_tools.h"

namespace narrowcast::cli {

/// Everything that a command line can say. Each command reads its own part.
struct Arguments {
  std::string model;
  /// What the user called it, if `model` is an export of that.
  std::optional<std::string> hub_model;
  std::optional<std::string> task;
  /// The user's files behind an export and its samples.
  std::vector<std::filesystem::path> sources;
  std::string target = "narrowcast";
  std::optional<std::string> narrowed;
  std::optional<std::string> data;
  std::optional<std::string> outputs;
  std::string output;
  std::optional<int64_t> memory;
  std::string format = "auto";
  std::optional<std::string> budget;
  std::optional<std::string> as;
  std::optional<std::string> report;
  std::vector<std::string> keep;
  std::vector<std::string> carry;
  std::vector<std::string> fixed;
  /// Those of `kernels`, whose order matters.
  std::vector<std::string> words;
  std::optional<std::string> metric;
  std::string goal = "speed";
  std::string mode = "fast";
  std::optional<std::string> isa;
  std::map<std::string, int64_t> sizes;
  double seconds = 2;
  int threads = 0;
  bool json = false;
  bool weights_only = false;
  size_t search_samples = 0;
  bool profile = false;
  bool graph = false;
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  Sampling sampling;
  bool raw = false;
  PythonTools python_tools;
};

enum Status : uint8_t { kDone = 0, kOverBudget = 1, kBadInput = 2, kInternalError = 3 };

/// If the model is one of the Hugging Face hub, puts its export and its samples in their place.
void export_from_hub(Arguments& arguments);

Status convert_command(const Arguments& arguments);
Status verify_command(const Arguments& arguments);
Status explain_command(const Arguments& arguments);
Status run_command(const Arguments& arguments);
Status bench_command(const Arguments& arguments);
Status show_command(const Arguments& arguments);
Status kernels_command(const Arguments& arguments);
Status operators_command(const Arguments& arguments);

}  // namespace narrowcast::cli
