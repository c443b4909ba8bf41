#include "narrowcast/kernel_check.h"

#include "backends/cpu/compile.h"
#include "harness/judge.h"
#include "kernels/isa.h"

namespace narrowcast {

std::string_view name_of(KernelResult::State state) {
  constexpr std::string_view kNames[] = {
      "PASSED", "SKIPPED", "MISTRUSTED", "UNIMPLEMENTED", "INVALID_ARGUMENTS", "FAILED", "LISTED"};
  return kNames[static_cast<size_t>(state)];
}

int64_t KernelCheck::count(KernelResult::State state) const {
  return std::ranges::count(results, state, &KernelResult::state);
}

int64_t KernelCheck::failures() const {
  return std::ranges::count_if(results, &KernelResult::failed);
}

KernelCheck check_kernels(
    std::span<const std::string> arguments, int threads,
    const std::function<void(const KernelResult&, const KernelCheck&)>& on_result) {
  ThreadPool pool(threads);
  const auto compile = [](ir::Module module) { return cpu::compile(std::move(module)); };
  KernelCheck check{kernels::instruction_set()};
  for (const harness::Problem& problem : harness::read_problems(arguments)) {
    KernelResult& result = check.results.emplace_back(harness::judge(problem, compile, pool));
    result.index = std::ssize(check.results) - 1;
    if (on_result) on_result(result, check);
  }
  return check;
}

}  // namespace narrowcast
