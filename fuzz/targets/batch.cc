#include "harness/batch.h"

#include "target.h"

void narrowcast::fuzz::read(std::string_view bytes) {
  // The first would open any file, and the second is the standard library's to parse.
  for (const std::string& word : harness::words_of(bytes)) {
    if (word.starts_with("--batch") || word.starts_with("--match")) return;
  }
  const std::vector<harness::Problem> problems = harness::read_problems(harness::words_of(bytes));
  try {
    if (!problems.empty()) problems.back().recipe();
  } catch (const harness::Refusal&) {  // NOLINT(bugprone-empty-catch): a refusal is a fair answer.
  }
}
