#pragma once

#include "ir/module.h"

namespace narrowcast {

/// Which results are rounded back to their declared types. Index arithmetic always is.
enum class Rounding : uint8_t {
  /// Nothing else is rounded, and the module's outputs stay wide: precise mode.
  kNone,
  /// The module's outputs and its own Casts, except those that only feed 16-bit arithmetic: fast
  /// mode.
  kAtCasts,
  kEveryNode,
  /// Like kEveryNode, but each rounded result is cast back to the wide type, so that an observer
  /// can replace it with the unrounded one.
  kEveryNodeHeldWide,
};

/// Makes each node compute in `wide` where it was declared with a narrower float, and spells out
/// what rounding remains as Casts. This is all that tells the three modes apart, and it leaves
/// kernels with one float type to handle. Constants stay narrow, behind a Cast, and the
/// second operand of an FP64 product needs none. Returns the type that each value had before.
std::vector<DType> widen(ir::Module& module, DType wide, Rounding rounding);

}  // namespace narrowcast
