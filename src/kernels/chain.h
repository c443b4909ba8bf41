#pragma once

#include <span>
#include <variant>
#include <vector>

#include "base/thread_pool.h"
#include "formats/quantization.h"
#include "kernels/functions.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// What a chain can do besides the Unary and Binary functions.
enum class Operation : uint8_t {
  kCast,
  // Of fp32.
  kSin,
  kCos,
  kAtan,
  kPower,
  kIsNaN,
  /// a * b + c, rounded twice.
  kMultiplyAdd,
  /// (x, slope), as in PRelu.
  kLeak,
  // Of any type.
  kSign,
  kEqual,
  kLess,
  kLessOrEqual,
  /// (condition, if true, if false).
  kSelect,
  // Of integers and booleans.
  kAnd,
  kOr,
  kXor,
  kNot,
  /// With the sign of the divisor, and with that of the dividend.
  kModulo,
  kRemainder,
  /// (values or codes, scale, zero point), of which the last two are fp32.
  kQuantize,
  kDequantize,
  /// The same operands, through uint8 and back.
  kFakeQuantize,
  /// The uint8 code of the sum or product of what two codes stand for. The first may be fp32.
  kQuantizedSum,
  kQuantizedProduct,
  /// From uint8 to uint8.
  kLookUp,
};

/// Elementwise operations that run as one, a block at a time, so that what passes between them
/// stays in the first-level cache. Slots number the operands and then the instructions' results;
/// the last result is the chain's. Integers wrap round in their own type.
struct Chain {
  static constexpr size_t kMostSlots = 24;
  static constexpr bool holds(DType dtype) {
    return dtype == DType::kF32 || dtype == DType::kI64 || dtype == DType::kI32 || is_byte(dtype) ||
           dtype == DType::kBool;
  }

  struct Instruction {
    /// Of the Unary functions, integers have only kAbs and kNegate.
    std::variant<Unary, Binary, Operation> function;
    std::array<uint8_t, 3> operands{};
    /// The types of its first operand and of its result.
    DType from = DType::kF32;
    DType to = DType::kF32;
  };
  std::vector<Instruction> instructions;
  /// Those of a quantised sum's or product's operands and result.
  std::array<Quantization, 3> maps;
  /// A kLookUp's 256 entries.
  std::vector<uint8_t> table;

  /// Whether a boolean operand may have other bytes than 0 and 1, as NumPy's may.
  bool takes_any_byte_for_true(size_t operand) const;
};

/// A chain with its operands, which must outlive it, broadcast to `shape`.
class BoundChain {
 public:
  struct Operand {
    const std::byte* data;
    int64_t element_size;
    Dims strides;
  };

  BoundChain(const Chain& chain, std::span<const Tensor* const> operands, const Shape& shape,
             const Dims& order);

  /// Sets elements `begin` to `end` - 1 of `result`, whose axes lie in memory in `order`. It may be
  /// one of the operands.
  void run(void* result, int64_t begin, int64_t end) const;

  std::span<const Operand> operands() const { return {operands_, count_}; }

 private:
  const Chain& chain_;
  size_t count_;
  /// In the order of memory, with as few axes as the operands allow, and at least two.
  Shape shape_;
  // Left unconstructed: for a small tensor, clearing them all would take longer than the work.
  union {
    Operand operands_[Chain::kMostSlots];
  };
};

/// The operands are broadcast together. The result is laid out like the largest of them.
Tensor run_chain(const Chain& chain, std::span<const Tensor* const> operands, ThreadPool& pool);

}  // namespace narrowcast::kernels
