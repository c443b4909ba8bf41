#pragma once

#include "integer/plan.h"

namespace narrowcast::targets::c {

/// C99 that computes the same bits as the plan's TOSA graph.
struct Program {
  std::string header;
  std::string source;
  /// Of its weights and tables. Its code comes on top.
  int64_t constant_bytes = 0;
  int64_t arena_bytes = 0;
};

/// Fails unless the files of a program can have this name before their extensions.
void check_name(std::string_view name);

/// Its functions and macros start with `name`, which is also that of its files.
Program write_program(const integer::Plan& plan, std::string_view name);

int64_t arena_bytes(const integer::Network& network, const std::vector<integer::Codes>& codes);

}  // namespace narrowcast::targets::c
