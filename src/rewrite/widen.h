#pragma once

#include "ir/module.h"

namespace narrowcast {

/// Which results are rounded back to their declared types. Index arithmetic always is.
enum class Rounding : uint8_t {
  /// No others; the module's outputs stay wide too.
  kNone,
  /// Its outputs, and the model's own Casts but for those that only feed 16-bit arithmetic.
  kAtCasts,
  kEveryNode,
  /// The same, but each rounded result is held wide again, where an observer can undo its rounding.
  kEveryNodeHeldWide,
};

/// Makes each node compute in `wide` where it was declared with a narrower float, and spells out
/// what rounding remains as Casts. This is all that tells the three modes apart, and it leaves
/// kernels with one float type to handle. Constants stay narrow, behind a Cast, and the
/// second operand of an FP64 product needs none. Returns the type that each value had before.
std::vector<DType> widen(ir::Module& module, DType wide, Rounding rounding);

}  // namespace narrowcast
