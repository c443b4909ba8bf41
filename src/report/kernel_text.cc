// benchdnn's lines, so that scripts written for it can read these.
#include <fmt/format.h>

#include "narrowcast/report.h"

namespace narrowcast {

std::string to_text(const KernelResult& result, const KernelCheck& check) {
  std::string text = fmt::format("{}:{}", result.index, name_of(result.state));
  if (!result.reason.empty()) text += fmt::format(" ({})", result.reason);
  if (result.errors > 0) text += fmt::format(" (errors:{} total:{})", result.errors, result.total);
  // A failure may belong to one instruction set alone.
  const std::string isa = result.failed() ? fmt::format("--isa={} ", check.instruction_set) : "";
  text += fmt::format(" ({:.0f} ms) __REPRO: {}{}\n", 1e3 * result.seconds, isa, result.arguments);
  if (!result.timing) return text;
  const KernelResult::Timing& timing = *result.timing;
  const double giga = 1e-9 * timing.operations;
  return text + fmt::format("perf,cpu,{},{},{},{:g},{:g},{:g},{:g},{:g},{:g}\n",
                            check.instruction_set, result.name, result.arguments, giga,
                            1e3 * timing.compile_seconds, 1e3 * timing.least_seconds,
                            giga / timing.least_seconds, 1e3 * timing.mean_seconds,
                            giga / timing.mean_seconds);
}

std::string to_text(const KernelCheck& check) {
  using enum KernelResult::State;
  return fmt::format(
      "tests:{} passed:{} skipped:{} mistrusted:{} unimplemented:{} invalid_arguments:{} failed:{} "
      "listed:{}\n",
      check.results.size(), check.count(kPassed), check.count(kSkipped), check.count(kMistrusted),
      check.count(kUnimplemented), check.count(kInvalidArguments), check.failures(),
      check.count(kListed));
}

}  // namespace narrowcast
