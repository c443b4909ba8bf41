#include "kernels/isa.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <hwy/per_target.h>
#include <hwy/targets.h>
#include <strings.h>

#include "base/errors.h"

namespace narrowcast::kernels {
namespace {

const std::vector<int64_t>& targets() {
  static const std::vector<int64_t> all = hwy::SupportedAndGeneratedTargets();
  return all;
}

int64_t& chosen() {
  static int64_t target = targets().front();
  return target;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const int64_t target : targets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

std::string instruction_set() { return hwy::TargetName(chosen()); }

void use_instruction_set(std::string_view name) {
  for (const int64_t target : targets()) {
    if (strcasecmp(std::string(name).c_str(), hwy::TargetName(target)) != 0) continue;
    chosen() = target;
    hwy::GetChosenTarget().Update(target);
    return;
  }
  fail("there is no instruction set {} here; expected {}", in_quotes(name),
       fmt::join(instruction_sets(), ", "));
}

}  // namespace narrowcast::kernels
