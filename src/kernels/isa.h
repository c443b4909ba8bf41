#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace narrowcast::kernels {

/// The instruction sets that were compiled in and that this processor has, best first.
std::vector<std::string> instruction_sets();

/// The one that this thread's kernels use now, and its place in that list.
std::string instruction_set();
int instruction_set_index();

/// Fails unless it is one of instruction_sets(), in any case of letters.
int find_instruction_set(std::string_view name);

/// Whether it has an instruction that sums four products of bytes. Some processors have one where
/// Highway's target does not, and those sets' names end in "_VNNI" or "_DOT".
bool has_dot_products();

/// Whether it has one that sums two products of bf16.
bool has_bf16_products();

/// The size of one core's second-level cache, or a usual one where the system does not tell.
int64_t second_level_cache_bytes();

/// Sets the process's own. Weights that were packed for one cannot be used with another, so this is
/// for start-up and for tests.
void use_instruction_set(std::string_view name);

}  // namespace narrowcast::kernels
