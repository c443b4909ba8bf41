#include "kernels/isa.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <hwy/per_target.h>
#include <hwy/targets.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#if HWY_ARCH_X86
#include <hwy/x86_cpuid.h>
#elif HWY_ARCH_ARM_A64
#include <sys/auxv.h>
#endif

#include "base/errors.h"
#include "base/processors.h"
#include "kernels/dispatch.h"

namespace narrowcast::kernels {
namespace {

struct InstructionSet {
  std::string name;
  int64_t target;
  bool has_dot_products;
  bool has_bf16;
};

// One of Highway's targets, and what this processor can add to it, best first.
std::vector<InstructionSet> variants_of(int64_t target) {
  std::vector<InstructionSet> sets{{hwy::TargetName(target), target,
                                    target == HWY_AVX3_DL || target == HWY_NEON_BF16,
                                    target == HWY_NEON_BF16}};
#if HWY_ARCH_X86
  if (target > HWY_AVX2) return sets;
  const auto cpuid = [](uint32_t leaf, uint32_t subleaf) {
    std::array<uint32_t, 4> registers{};  // eax to edx.
    hwy::x86::Cpuid(leaf, subleaf, registers.data());
    return registers;
  };
  using hwy::x86::IsBitSet;
  const uint32_t newer = cpuid(7, 0)[0] >= 1 ? cpuid(7, 1)[0] : 0;
  // Alder Lake has AVX-VNNI, and Cascade Lake AVX512-VNNI without the rest of AVX3_DL.
  if ((target == HWY_AVX2 && IsBitSet(newer, 4)) ||
      (target == HWY_AVX3 && IsBitSet(cpuid(7, 0)[2], 11))) {
    sets.insert(sets.begin(), {sets[0].name + "_VNNI", target, true, false});
  }
  if (target == HWY_AVX3_DL && IsBitSet(newer, 5)) {
    // Only AMD's bf16 instruction is known to be faster than two in fp32.
    constexpr uint32_t kAuthenticAmd = 0x68747541;  // Its first four letters.
    sets.insert(cpuid(0, 0)[1] == kAuthenticAmd ? sets.begin() : sets.end(),
                {"AVX3_BF16", target, true, true});
  }
#elif HWY_ARCH_ARM_A64
  // Graviton 2 and the Raspberry Pi 5 have dot products without the rest of NEON_BF16.
  if (target != HWY_NEON_BF16 && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
    sets.insert(sets.begin(), {sets[0].name + "_DOT", target, true, false});
#endif
  return sets;
}

const std::vector<InstructionSet>& available() {
  static const std::vector<InstructionSet> all = [] {
    std::vector<InstructionSet> found;
    for (const int64_t target : hwy::SupportedAndGeneratedTargets())
      std::ranges::move(variants_of(target), std::back_inserter(found));
    return found;
  }();
  return all;
}

int process_instruction_set = 0;

const InstructionSet& chosen() { return available()[instruction_set_index()]; }

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : available()) names.push_back(set.name);
  return names;
}

int instruction_set_index() {
  return thread_instruction_set < 0 ? process_instruction_set : thread_instruction_set;
}

const hwy::ChosenTarget& chosen_target() {
  static const std::vector<hwy::ChosenTarget> targets = [] {
    std::vector<hwy::ChosenTarget> all(available().size());
    for (size_t i = 0; i < all.size(); ++i) all[i].Update(available()[i].target);
    return all;
  }();
  return targets[instruction_set_index()];
}

std::string instruction_set() { return chosen().name; }

bool has_dot_products() { return chosen().has_dot_products; }

bool has_bf16_products() { return chosen().has_bf16; }

int64_t second_level_cache_bytes() {
  static const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return reported > 0 ? reported : 1 << 20;
}

int find_instruction_set(std::string_view name) {
  for (int index = 0; index < std::ssize(available()); ++index) {
    if (strcasecmp(std::string(name).c_str(), available()[index].name.c_str()) == 0) return index;
  }
  fail("there is no instruction set {} here; expected {}", in_quotes(name),
       fmt::join(instruction_sets(), ", "));
}

void use_instruction_set(std::string_view name) {
  process_instruction_set = find_instruction_set(name);
  hwy::GetChosenTarget().Update(available()[process_instruction_set].target);
}

}  // namespace narrowcast::kernels
