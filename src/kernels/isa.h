#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace narrowcast::kernels {

/// The instruction sets that were compiled in and that this processor has, best first.
std::vector<std::string> instruction_sets();

/// The one that kernels use now.
std::string instruction_set();

/// Whether that is AVX2 or AVX-512 with VNNI's dot products, for which Highway has no target. Its
/// name ends in "_VNNI".
bool adds_vnni();

/// Makes kernels use one of instruction_sets(). Weights that were packed for another cannot be
/// used afterwards, so this is for start-up and for tests.
void use_instruction_set(std::string_view name);

}  // namespace narrowcast::kernels
