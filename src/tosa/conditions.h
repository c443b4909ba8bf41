#pragma once

#include "narrowcast/tosa_level.h"
#include "tosa/use.h"

// Each takes an operator that has passed check_signature.
namespace narrowcast::tosa {

/// Fails if one of the operator's ERROR_IF conditions holds, other than those that follow from
/// comparing the shapes that its expansion gives with the declared ones.
void check_conditions(const Use& use);

/// The limits of a level.
struct Level {
  std::string_view name;
  int64_t kernel;
  int64_t stride;
  int64_t scale;
  int64_t elements;
  int64_t bytes;
  int64_t nesting;
  int64_t list;

  static const Level& of(TosaLevel level);

  /// Throws Unpredictable if `value` is over `limit`.
  void check(std::string_view what, int64_t value, int64_t limit) const;
  /// For any operator that has passed check_conditions, and for those of control flow.
  void check(const Use& use) const;
};

}  // namespace narrowcast::tosa
