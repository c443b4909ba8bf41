#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace narrowcast::kernels {

/// The instruction sets that were compiled in and that this processor has, best first.
std::vector<std::string> instruction_sets();

/// The one that kernels use now.
std::string instruction_set();

/// Whether it has an instruction that sums four products of bytes. Some processors have one where
/// Highway's target does not, and those sets' names end in "_VNNI" or "_DOT".
bool has_dot_products();

/// Whether it has one that sums two products of bf16.
bool has_bf16_products();

/// The size of one core's second-level cache, or a usual one where the system does not tell.
int64_t second_level_cache_bytes();

/// Makes kernels use one of instruction_sets(). Weights that were packed for another cannot be
/// used afterwards, so this is for start-up and for tests.
void use_instruction_set(std::string_view name);

}  // namespace narrowcast::kernels
