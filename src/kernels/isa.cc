#include "kernels/isa.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <hwy/per_target.h>
#include <hwy/targets.h>
#include <strings.h>

#if HWY_ARCH_X86
#include <hwy/x86_cpuid.h>
#endif

#include "base/errors.h"

namespace narrowcast::kernels {
namespace {

struct InstructionSet {
  int64_t target;
  bool adds_vnni;

  std::string name() const {
    return std::string(hwy::TargetName(target)) + (adds_vnni ? "_VNNI" : "");
  }
};

// Alder Lake has AVX-VNNI, and Cascade Lake AVX512-VNNI without the rest of AVX3_DL.
bool can_add_vnni([[maybe_unused]] int64_t target) {
#if HWY_ARCH_X86
  if (target != HWY_AVX2 && target != HWY_AVX3) return false;
  uint32_t leaf[4];  // eax to edx.
  hwy::x86::Cpuid(7, 0, leaf);
  if (target == HWY_AVX3) return hwy::x86::IsBitSet(leaf[2], 11);
  if (leaf[0] < 1) return false;
  hwy::x86::Cpuid(7, 1, leaf);
  return hwy::x86::IsBitSet(leaf[0], 4);
#else
  return false;
#endif
}

const std::vector<InstructionSet>& available() {
  static const std::vector<InstructionSet> all = [] {
    std::vector<InstructionSet> found;
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      if (found.empty() && can_add_vnni(target)) found.push_back({target, true});
      found.push_back({target, false});
    }
    return found;
  }();
  return all;
}

InstructionSet& chosen() {
  static InstructionSet set = available().front();
  return set;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : available()) names.push_back(set.name());
  return names;
}

std::string instruction_set() { return chosen().name(); }

bool adds_vnni() { return chosen().adds_vnni; }

void use_instruction_set(std::string_view name) {
  for (const InstructionSet& set : available()) {
    if (strcasecmp(std::string(name).c_str(), set.name().c_str()) != 0) continue;
    chosen() = set;
    hwy::GetChosenTarget().Update(set.target);
    return;
  }
  fail("there is no instruction set {} here; expected {}", in_quotes(name),
       fmt::join(instruction_sets(), ", "));
}

}  // namespace narrowcast::kernels
