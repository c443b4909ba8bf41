#pragma once

#include "ir/module.h"

namespace narrowcast::language {

/// What a generator may round beyond what the graph spells out. A conversion measures each against
/// the budget, and records them in the file's metadata, which other runtimes ignore.
struct Arithmetic {
  /// Whether products with weights in blocks round their rows to int8 blocks.
  bool rounds_rows = false;
  /// Of the keys and values: fp32, fp16 or int8.
  DType cache = DType::kF32;
  /// Unless it is zero, the output head is screened in so many bits, and only its best candidates
  /// are scored exactly. It needs rounded rows.
  int screen_bits = 0;

  /// True of every conversion's result.
  static bool is_recorded_in(const ir::Metadata& metadata);
  static Arithmetic read(const ir::Metadata& metadata);
  void write(ir::Metadata& metadata) const;
};

}  // namespace narrowcast::language
